"""Lays a report out as periods by keys, and assigns the warehouse's rows to its cells."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from itertools import islice, repeat, takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streams.answers.keys import NONE
from streams.answers.query import Report, ReportQuery
from streams.answers.warnings import NodeWarning
from streams.errors import InvalidInputError
from streams.periods import period_name, period_starts
from streams.reports.totals import LEFT_OUT, Cells, Numbers
from streams.settings.billing import BillingSettings, Resource
from streams.timestamps import HOUR, format_time
from streams.warehouse.base import Warehouse
from streams.warehouse.billing_rules import find_tariff
from streams.warehouse.queries.clusters import gaps_within
from streams.warehouse.queries.node_warnings import node_warnings
from streams.warehouse.queries.selection import Selection
from streams.warehouse.queries.snapshot import take_snapshot
from streams.warehouse.queries.span import history_span
from streams.warehouse.queries.usage import Table

MAX_PERIODS = 10_000

Measured = tuple[Cells, Mapping[str, NDArray[Any]]]
"""Distinct cells, and for each measure a value, or NaN, for each of them."""


def _blank_row(names: Sequence[str]) -> dict[str, Any]:
    # Copies of an instance's dictionary share its keys (PEP 412), which saves a third of their memory.
    row: dict[str, Any] = vars(type("Row", (), {})())
    for name in names:
        row[name] = None
    return row


def _in_one_cell(table: Table, cells: Cells) -> Cells:
    repeated = np.array(table.get("repeated", False), np.bool_)
    return np.where((cells == LEFT_OUT) | repeated, LEFT_OUT, 0)


class Pivot:
    """The periods, keys and prices of one report.

    A cell is one period under one key. A slice is a part of a period in which no price or team changes.
    """

    def __init__(
        self,
        warehouse: Warehouse,
        billing: BillingSettings,
        query: ReportQuery,
        allowed: Collection[str],
        default_key: str,
        more_history: Sequence[str] = (),
        *,
        several_queries: bool = False,
    ) -> None:
        self._warehouse = warehouse
        self._max_rows = query.max_rows
        self.tariff = find_tariff(warehouse, billing)
        query = query.with_default_zone(self.tariff.rules.timezone)
        self.zone, self._calendar = query.zone(), query.calendar()
        self.keys = query.keys(allowed, default_key)
        self.filters = query.filter_values(allowed)
        bounds = query.bounds()
        # Teams are applied here; ClickHouse deals with all other keys.
        self.stored_keys = [key for key in self.keys if key != "team"]
        self.teams = self.filters.pop("team", None)
        self.team_columns = ["namespace", "user"] if "team" in self.keys or self.teams else []
        self.edges = self._find_edges(*bounds, query.cluster, more_history)
        """The bounds of the periods. Empty when the range holds no time."""
        self._snapshot = take_snapshot(warehouse) if several_queries else None
        changes = self.tariff.price_changes | (self.tariff.team_changes if self.team_columns else set())
        self.cuts = sorted(
            {*self.edges, *(cut for cut in changes if self.edges and self.edges[0] < cut < self.edges[-1])}
        )
        """The bounds of the slices."""
        self.period_of = [bisect_right(self.edges, cut) - 1 for cut in self.cuts]
        self._key_numbers: dict[tuple[str, ...], int] = {}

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
                f"the range from {format_time(edges[0])} has more than {MAX_PERIODS:,} {self._calendar}"
                " periods: shorten it or choose longer ones"
            )
        return edges

    def _periods_between(self, start: int, end: int) -> list[int]:
        if start >= end:
            return []
        later = period_starts(start, self._calendar, self.zone) if self._calendar else ()
        return [start, *islice(takewhile(end.__gt__, later), MAX_PERIODS), end]

    def selection(self) -> Selection:
        """The warehouse selection for this report. Without periods it selects nothing."""
        return Selection(self.cuts or [0, 0], self.filters, self._snapshot)

    def team(self, slice_number: int, namespace: str, user: str) -> str | None:
        """The team of that use in that slice, or None if the filter on teams excludes it."""
        team = self.tariff.team(self.cuts[slice_number], namespace, user)
        return None if self.teams and (team or NONE) not in self.teams else team

    def cell(self, period: int, key: tuple[str, ...]) -> int:
        """The number of the cell for a period and a key."""
        return self._key_numbers.setdefault(key, len(self._key_numbers)) * len(self.edges) + period

    def cells(self, table: Table) -> Cells:
        """The cell of each row. The table must have the `stored_keys` and `team_columns`."""
        columns = {key: table[f"key_{number}"] for number, key in enumerate(self.stored_keys)}
        if self.team_columns:
            columns["team"] = list(map(self.team, table["slice"], table["namespace"], table["user"]))

        @cache
        def first_cell(*key: str) -> int:
            return self.cell(0, tuple(value or NONE for value in key))

        cells = np.fromiter(map(first_cell, *(columns[key] for key in self.keys)), np.int64)
        cells += np.array(self.period_of, np.int64)[table["slice"]]
        if self.teams:
            cells[[team is None for team in columns["team"]]] = LEFT_OUT
        return cells

    def prices(self, table: Table, resource: Resource = "gpu") -> Numbers:
        """The price of each row, or NaN where it has none. The table must have the tariff's `price_columns`."""
        if not self.tariff.rates[resource]:
            return np.full(len(table["slice"]), np.nan)
        names = self.tariff.price_columns

        @cache
        def price(slice_number: int, *values: str) -> float:
            found = self.tariff.price(
                self.cuts[slice_number], dict(zip(names, values, strict=True)), resource
            )
            return np.nan if found is None else found

        return np.fromiter(map(price, table["slice"], *(table[name] for name in names)), np.float64)

    def report(self, measure: Callable[..., Measured], *tables: tuple[Table, Cells]) -> Report:
        """Build the report from tables and the cells of their rows. `measure` takes each table's cells.

        The total is measured on the same tables with every row in one cell, because labels overlap and
        percentiles do not add up. Within a period, rows are ranked by the first measure.
        """
        cells, measures = measure(*(cells for _, cells in tables))
        _, whole = measure(*(_in_one_cell(*each) for each in tables))
        total = {
            name: None if np.isnan(value) else value
            for name, values in whole.items()
            for value in values.tolist()
        }
        if len(cells) > self._max_rows:
            raise InvalidInputError(
                f"the report has over {self._max_rows:,} rows: shorten it or use fewer keys"
            )
        keys = list(self._key_numbers)
        alphabetical = np.argsort(sorted(range(len(keys)), key=keys.__getitem__))
        key_of, period_of = np.divmod(cells, len(self.edges) or 1)
        # The last digits of a sum depend on the order of its terms, and must not break a tie.
        rank = -np.round(next(iter(measures.values())), 6)
        order = np.lexsort((alphabetical[key_of], rank, period_of))
        key_of = key_of[order]
        columns = {"key": np.array([" / ".join(key) for key in keys], object)[key_of]}
        for number, name in enumerate(self.keys if len(self.keys) > 1 else ()):
            columns[name] = np.array([key[number] for key in keys], object)[key_of]
        blank = _blank_row(["period", *columns, *measures, "start", "end"])
        for name, values in measures.items():
            if (unknown := np.isnan(values)).all():
                continue
            if values.any():
                known = np.where(unknown, np.array(None), values) if unknown.any() else values
                columns[name] = known[order]
            else:
                blank[name] = values.item(0)
        rows = self._rows(blank, columns, np.bincount(period_of).tolist())
        start, end = (self.edges[0], self.edges[-1]) if self.edges else (None, None)
        currency = self.tariff.rules.currency
        gaps, warnings = self._gaps(), self._warnings()
        return Report(
            rows, list(blank), self.keys, start, end, currency, self.zone.key, gaps, total, warnings
        )

    def _rows(
        self, blank: dict[str, Any], columns: Mapping[str, NDArray[Any]], counts: list[int]
    ) -> list[dict[str, Any]]:
        """Build the rows, `counts[n]` of them for period n.

        Copying a blank row and filling it by column is twice as fast as building each row.
        """
        rows: list[dict[str, Any]] = []
        for count, start, end in zip(counts, self.edges, self.edges[1:], strict=False):
            if not count:
                continue
            blank["period"] = period_name(start, self._calendar, self.zone) if self._calendar else "total"
            blank["start"], blank["end"] = format_time(start), format_time(end)
            copies = list(map(dict.copy, repeat(blank, count)))
            for name, column in columns.items():
                for row, value in zip(copies, column[len(rows) : len(rows) + count].tolist(), strict=True):
                    row[name] = value
            rows += copies
        return rows

    def _warnings(self) -> list[NodeWarning]:
        found = node_warnings(self._warehouse, self.edges[0], self.edges[-1]) if self.edges else []
        return [
            each
            for each in found
            if each.cluster in self.filters.get("cluster", [each.cluster])
            and each.node in self.filters.get("node", [each.node])
        ]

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
