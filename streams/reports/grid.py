"""Lays a question out as periods by keys, and gathers the warehouse's rows into its cells."""

from bisect import bisect_right
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice, takewhile
from operator import itemgetter
from typing import Any

from streams.errors import InvalidInputError
from streams.periods import period_name, period_starts
from streams.reports.question import Question, Report
from streams.settings.billing import BillingSettings
from streams.timestamps import HOUR, format_time
from streams.warehouse.base import Row, Warehouse
from streams.warehouse.billing import find_tariff
from streams.warehouse.clusters import gaps_within, history_span
from streams.warehouse.selection import NONE, Selection

MAX_PERIODS = 10_000
MAX_ROWS = 1_000_000

Cell = tuple[int, tuple[str, ...]]
"""The number of a period, and a value for each key."""


class Grid:
    def __init__(
        self,
        warehouse: Warehouse,
        billing: BillingSettings,
        question: Question,
        allowed: Collection[str],
        default_key: str,
        more_history: Sequence[str] = (),
    ) -> None:
        self._warehouse = warehouse
        self._zone, self._calendar = question.zone(), question.calendar()
        self.keys = question.keys(allowed, default_key)
        self.filters = question.wanted(allowed)
        bounds = question.bounds()
        self.tariff = find_tariff(warehouse, billing)
        # Teams are applied here; ClickHouse deals with all other keys.
        self.stored_keys = [key for key in self.keys if key != "team"]
        self.teams = self.filters.pop("team", None)
        self.team_columns = ["namespace", "user"] if "team" in self.keys or self.teams else []
        self.edges = self._find_edges(*bounds, question.cluster, more_history)
        """The bounds of the periods. Empty when the range holds no time."""
        changes = self.tariff.price_changes | (self.tariff.team_changes if self.team_columns else set())
        self.cuts = sorted(
            {*self.edges, *(cut for cut in changes if self.edges and self.edges[0] < cut < self.edges[-1])}
        )
        """Within a slice between two of these, period, prices and teams are constant."""
        self.period_of = [bisect_right(self.edges, cut) - 1 for cut in self.cuts]

    def _find_edges(
        self, start: int | None, end: int | None, cluster: str | None, more_history: Sequence[str]
    ) -> list[int]:
        edges = [] if start is None or end is None else self._periods_between(start, end)
        if not edges or len(edges) > MAX_PERIODS:
            known = history_span(self._warehouse, cluster, *more_history)
            if known is None:
                return []
            if edges:
                start, end = max(edges[0], known[0]), min(end or 0, known[1])
            edges = self._periods_between(
                known[0] if start is None else start, known[1] if end is None else end
            )
        if len(edges) > MAX_PERIODS:
            raise InvalidInputError(
                f"the range from {format_time(edges[0])} has more than {MAX_PERIODS:,} {self._calendar} periods:"
                " shorten it or choose longer ones"
            )
        return edges

    def _periods_between(self, start: int, end: int) -> list[int]:
        if start >= end:
            return []
        later = period_starts(start, self._calendar, self._zone) if self._calendar else ()
        return [start, *islice(takewhile(end.__gt__, later), MAX_PERIODS), end]

    def selection(self) -> Selection:
        return Selection(self.cuts, self.filters)

    def of_teams(self, rows: Iterable[Row]) -> Iterator[Row]:
        """The rows that pass the filter on teams, each with its `team`. They need `team_columns`."""
        for row in rows:
            row["team"] = self.tariff.team(self.cuts[row["slice"]], row["namespace"], row["user"])
            if not self.teams or (row["team"] or NONE) in self.teams:
                yield row

    def place(self, rows: Generator[Row, None, None]) -> Iterator[tuple[Cell, Row]]:
        """Each row with its cell. The rows need `stored_keys` and `team_columns`."""
        columns = ["team" if key == "team" else f"key_{self.stored_keys.index(key)}" for key in self.keys]
        cells = set()
        with closing(rows):
            for row in self.of_teams(rows) if self.team_columns else rows:
                cell = self.period_of[row["slice"]], tuple([row[column] or NONE for column in columns])
                cells.add(cell)
                if len(cells) > MAX_ROWS:
                    raise InvalidInputError(
                        f"the report has more than {MAX_ROWS:,} rows: shorten the range, or use fewer keys"
                    )
                yield cell, row

    def price(self, row: Row) -> float | None:
        return self.tariff.price(self.cuts[row["slice"]], row)

    def report(self, cells: Mapping[Cell, dict[str, Any]], figures: Sequence[str]) -> Report:
        """Within a period, rows are ranked by the first figure."""
        names = [
            period_name(edge, self._calendar, self._zone) if self._calendar else "total"
            for edge in self.edges
        ]
        times = [format_time(edge) for edge in self.edges]
        named_keys = self.keys if len(self.keys) > 1 else []
        ranked = sorted(
            ((period, -values[figures[0]], key, values) for (period, key), values in cells.items()),
            key=itemgetter(0, 1, 2),
        )
        rows = [
            {
                "period": names[period],
                "key": " / ".join(key),
                **(dict(zip(named_keys, key, strict=True)) if named_keys else {}),
                **values,
                "start": times[period],
                "end": times[period + 1],
            }
            for period, _, key, values in ranked
        ]
        start, end = (self.edges[0], self.edges[-1]) if self.edges else (None, None)
        columns = ["period", "key", *named_keys, *figures, "start", "end"]
        return Report(rows, columns, self.keys, start, end, self.tariff.settings.currency, self._gaps())

    def _gaps(self) -> list[dict[str, Any]]:
        if not self.edges:
            return []
        start, end = self.edges[0], self.edges[-1]
        return [
            {
                "cluster": gap["cluster"],
                "start": format_time(gap["start_ms"]),
                "end": format_time(gap["end_ms"]),
                "hours": (min(gap["end_ms"], end) - max(gap["start_ms"], start)) / HOUR,
            }
            for gap in gaps_within(self._warehouse, start, end)
            if gap["cluster"] in self.filters.get("cluster", [gap["cluster"]])
        ]
