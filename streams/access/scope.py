"""Works out which use is a viewer's own, and when."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

import msgspec

from streams.timestamps import LATEST
from streams.warehouse import Parameters, Warehouse


class Viewer(msgspec.Struct, frozen=True):
    role: Literal["admin", "team", "user", "member"]
    """`member`: a user who also sees the team that lists them today."""
    name: str = ""


ADMIN = Viewer("admin")

_GRID = "JSONExtract({scope_grid:String}, 'Array(Array(Tuple(Int64, Int64, UInt8)))')"
EDGES = f"arrayDistinct(arrayFlatten({_GRID}).1)"
"""SQL of every instant at which one of the `PERIODS` begins."""
PERIODS = f"""arrayElement({_GRID},
    transform(toString(namespace), {{scope_namespaces:Array(String)}}, {{scope_rows:Array(Int64)}}, toInt64(1))
        + transform(toString(user), {{scope_users:Array(String)}}, {{scope_columns:Array(Int64)}}, toInt64(0)))"""
"""SQL that cuts all time into `(start, end, own)` for a row's namespace and user, with `Scope.parameters`."""


class _Membership(NamedTuple):
    start: int
    end: int
    team: str


_Timeline = tuple[bool | None, ...]
"""For each stretch between two changes of teams: in the viewer's team, in another, or in none."""


class Scope:
    """A viewer's share of the use: the user's own, and whatever the billing rules give to the team."""

    def __init__(self, warehouse: Warehouse, viewer: Viewer) -> None:
        self._members: dict[str, dict[str, list[_Membership]]] = defaultdict(lambda: defaultdict(list))
        for row in warehouse.query("SELECT kind, member, team, from_ms, to_ms FROM teams"):
            membership = _Membership(row["from_ms"], row["to_ms"], row["team"])
            self._members[row["kind"]][row["member"]].append(membership)
        self.user = viewer.name if viewer.role in ("user", "member") else None
        self.team = viewer.name if viewer.role == "team" else None
        if viewer.role == "member":
            now, listed = time.time() * 1000, self._members["user"].get(viewer.name, ())
            self.team = next((team for start, end, team in listed if start <= now < end), None)

    def parameters(self) -> Parameters:
        """The values for `PERIODS`: a grid of the namespaces' timelines by the users'.

        Members with the same timeline share a row or a column, which keeps the grid small.
        """
        listed = (each for members in self._members.values() for own in members.values() for each in own)
        edges = sorted({0, LATEST, *(edge for each in listed for edge in (each.start, each.end))})
        rows, row_of = self._timelines(self._members["namespace"], edges)
        columns, column_of = self._timelines(self._members["user"], edges)
        grid = []
        for row in rows:
            for column in columns:
                # As in a bill, the namespace's team comes before the user's.
                own = [bool(b if a is None else a) for a, b in zip(row, column, strict=True)]
                grid.append(_periods(edges, own))
            grid.append([(0, LATEST, 1)])
        if self.user:
            column_of[self.user] = len(columns)
        return {
            "scope_namespaces": list(row_of),
            "scope_rows": [1 + number * (len(columns) + 1) for number in row_of.values()],
            "scope_users": list(column_of),
            "scope_columns": list(column_of.values()),
            "scope_grid": msgspec.json.encode(grid).decode(),
        }

    def _timelines(
        self, members: Mapping[str, Sequence[_Membership]], edges: Sequence[int]
    ) -> tuple[list[_Timeline], dict[str, int]]:
        """The distinct timelines, and the number of each member's. The first is that of no team at all."""
        numbers: dict[_Timeline, int] = {}
        number_of = {}
        for member, memberships in {"": (), **members}.items():
            timeline = tuple(
                next((team == self.team for start, end, team in memberships if start <= edge < end), None)
                for edge in edges[:-1]
            )
            number_of[member] = numbers.setdefault(timeline, len(numbers))
        return list(numbers), number_of


def _periods(edges: Sequence[int], own: Sequence[bool]) -> list[tuple[int, int, int]]:
    periods = []
    for is_own, group in groupby(zip(own, pairwise(edges), strict=True), key=lambda each: each[0]):
        stretches = [stretch for _, stretch in group]
        periods.append((stretches[0][0], stretches[-1][1], int(is_own)))
    return periods
