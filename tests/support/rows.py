def pick(rows, *keys):
    """Some of the values of each row, as tuples."""
    return [tuple(row[key] for key in keys) for row in rows]
