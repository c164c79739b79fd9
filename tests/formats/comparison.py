def includes(now, then):
    """Whether a JSON value keeps all that an earlier one held. Objects may have gained keys."""
    if isinstance(then, dict):
        return all(key in now and includes(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(includes, now, then))
    return now == then
