"""Turns the paths of the table of workloads into CEL. What an object lacks is left out of each result."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping


def _optional(root: str, path: str) -> str:
    return root + "".join(f".?{field}" for field in path.split(".") if field)


def found(root: str, path: str) -> str:
    """A list of the values at a path that has at most one `*`."""
    collection, star, rest = path.partition(".*")
    if not star:
        return f"[?{_optional(root, path)}]" if path else f"[{root}]"
    # Iterating over a map yields its keys, and over a list its items.
    items = f"[{_optional(root, collection)}.orValue([])].map(c, type(c) == list ? c : c.map(k, c[k]))[0]"
    return f"{items}.map(i, {_optional('i', rest)}.hasValue(), i{rest})" if rest else items


def found_in_groups(root: str, path: str) -> str:
    """A list of lists of the values at a path that has up to two `*`. CEL cannot flatten before 1.34."""
    if path.count("*") < 2:
        return f"[{found(root, path)}]"
    outer, _, inner = path.partition(".*.")
    return f"{found(root, f'{outer}.*')}.map(g, {found('g', inner)})"


def located(root: str, path: str) -> str:
    """A list of pairs: the JSON pointer of each value at a path, and the value."""
    collection, star, rest = path.partition(".*")
    pointer = "".join(f"/{field}" for field in collection.split(".") if field)
    if not star:
        return f"{found(root, path)}.map(v, [dyn('{pointer}'), v])"
    present = f"{_optional('v', rest)}.hasValue()" if rest else "true"
    pair = f"[dyn('{pointer}/' + string(i) + '{rest.replace('.', '/')}'), v{rest}]"
    return f"{_optional(root, collection)}.orValue([]).transformList(i, v, {present}, {pair})"


def by_kind(lists: Mapping[str, Iterable[str]]) -> str:
    """The lists that are given for the kind of the request, joined."""
    kinds = defaultdict(list)
    for kind, some in lists.items():
        if joined := "\n    + ".join(some):
            kinds[joined].append(kind)
    cases = (f"variables.kind in {json.dumps(names)}\n  ? dyn({each}) :\n" for each, names in kinds.items())
    return f"\n{''.join(cases)}dyn([])"
