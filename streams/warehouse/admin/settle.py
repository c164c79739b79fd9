"""Builds the rollup. Reports are right without it, and never read a part of it that is out of date."""

import hashlib
from collections.abc import Iterator
from itertools import groupby, takewhile

from streams.billing.tariff import Tariff
from streams.periods import Period, find_zone, period_starts
from streams.timestamps import DAY, LATEST
from streams.warehouse.base import Parameters, Warehouse
from streams.warehouse.billing_rules import stored_rules
from streams.warehouse.queries.clusters import cluster_marks, delete_rows
from streams.warehouse.queries.rollup import AMOUNTS, BLOCK_DAYS, HELD_RATES, ROLLUP, ROLLUP_KEYS
from streams.warehouse.queries.selection import Selection

_DAYS_AT_ONCE = 8
# A server limits the size of a parameter. What lasts longer stays in the ledger.
_LONGEST = 3000 * DAY
_KEYS = ", ".join(ROLLUP_KEYS)
_ENTRY = (*ROLLUP_KEYS, "start_ms", "until_ms", "open", "lasted", *AMOUNTS)
_CREATED = "BETWEEN {first:Int64} AND {last:Int64}"
# Of two rows with one version the later counts, and a digest does not show their order. Nor can an allocation be
# summed that reaches beyond the cuts.
_UNSETTLED = f"""
    SELECT DISTINCT created AS created_ms FROM ledger_allocations WHERE created {_CREATED}
    GROUP BY created, cluster, uid, segment, version
    HAVING min(digest) != max(digest)
        OR min(start) < {{start:Int64}} OR max(greatest(start, ifNull(`end`, 0))) >= {{end:Int64}}"""


def settle(warehouse: Warehouse) -> Iterator[bool]:
    """Roll up whatever has changed before the latest mark's day. It yields after each step, and may stop there."""
    tariff, mark = Tariff(stored_rules(warehouse)), max(cluster_marks(warehouse).values(), default=0)
    zone, changes = tariff.rules.timezone, sorted(tariff.price_changes | tariff.team_changes)
    delete_rows(warehouse, ROLLUP, "(days, day) NOT IN (SELECT days, day FROM ledger_days)", {})
    single = _outdated(warehouse, 1, zone, mark)
    for _, days in groupby(single, lambda day: day // _DAYS_AT_ONCE):
        _build_days(warehouse, list(days), zone, mark)
        yield True
    calendar = f"{zone} {hashlib.sha256(repr(changes).encode()).hexdigest()}"
    blocks = _outdated(warehouse, BLOCK_DAYS, calendar, mark)
    for day in blocks:
        # Prices and teams change at midnight, so no entry of a day is split.
        cuts = {0, *_starts("monthly", day, zone, mark), *changes, LATEST}
        _build_block(warehouse, day, Selection(sorted(cuts)), zone, calendar)
        yield True
    if single or blocks:
        # It removes the builds that were replaced, and each report pays for every part of the table.
        warehouse.execute(f"OPTIMIZE TABLE {ROLLUP} FINAL SETTINGS optimize_skip_merged_partitions = 1")


def settle_all(warehouse: Warehouse) -> None:
    for _ in settle(warehouse):
        pass


def _outdated(warehouse: Warehouse, days: int, calendar: str, mark: int) -> list[int]:
    rows = warehouse.query(
        f"""SELECT day FROM ledger_days
        WHERE days = {{days:Int64}} AND day + days <= {{today:Int64}} AND (days, day, versions, day_digest) NOT IN (
            SELECT days, day, versions, day_digest FROM {ROLLUP} FINAL WHERE calendar = {{calendar:String}})
        ORDER BY day""",
        {"days": days, "today": mark // DAY, "calendar": calendar},
    )
    return [row["day"] for row in rows]


def _starts(period: Period, day: int, zone: str, mark: int) -> list[int]:
    """The starts of periods from just before a day to just after the mark."""
    stop = min(mark, day * DAY + _LONGEST) + 3 * DAY
    return list(takewhile(stop.__gt__, period_starts(max(0, day - 2) * DAY, period, find_zone(zone))))


def _build_days(warehouse: Warehouse, days: list[int], zone: str, mark: int) -> None:
    selection = Selection(_starts("daily", days[0], zone, mark))
    # Unlike a report, it keeps allocations of no length, since the history may begin with one.
    pieces = selection.split(
        f"""(SELECT *, {HELD_RATES}, start_ms AS first_ms, if(open, start_ms, until_ms) AS last_ms
            FROM all_allocations WHERE created_ms {_CREATED} AND created_ms NOT IN ({_UNSETTLED}))"""
    )
    heads = f"""
        SELECT day, days, versions, day_digest, instants FROM ledger_days
        LEFT JOIN (
            SELECT intDiv(created_ms, {DAY}) AS day, groupArray(created_ms) AS instants FROM ({_UNSETTLED})
            GROUP BY day
        ) AS left_out USING (day)
        WHERE days = 1 AND day IN {{wanted:Array(Int64)}}"""
    amounts = ", ".join(f"{amount} AS part_{name}" for name, amount in AMOUNTS.items())
    parts = f"""
        WITH toFloat64(if(open, 1, to_ms - from_ms)) AS held
        SELECT intDiv(created_ms, {DAY}) AS day, slice, {_KEYS}, from_ms, to_ms, open, held > 0 AS lasted,
            {amounts}
        FROM {pieces}"""
    wanted: Parameters = {"first": days[0] * DAY, "last": (days[-1] + 1) * DAY - 1, "wanted": days}
    _store(warehouse, selection, heads, parts, {**wanted, "calendar": zone})


def _build_block(warehouse: Warehouse, day: int, selection: Selection, zone: str, calendar: str) -> None:
    """Add up days' builds. If one is missing or out of date, so is the sum of their digests."""
    own = f"""{ROLLUP} FINAL
        WHERE days = 1 AND day BETWEEN {day} AND {day + BLOCK_DAYS - 1} AND calendar = {{zone:String}}"""
    heads = f"""
        SELECT toInt64({day}) AS day, {BLOCK_DAYS} AS days, total AS versions, whole AS day_digest, instants
        FROM (
            SELECT sum(versions) AS total, sum(day_digest) AS whole, groupArrayArray(unsettled) AS instants
            FROM {own})"""
    parts = f"""
        SELECT toInt64({day}) AS day, roundDown(start_ms, {selection.cut_array()}) AS slice, {_KEYS},
            start_ms AS from_ms, ifNull(end_ms, start_ms) AS to_ms, open, lasted,
            {", ".join(f"{name} AS part_{name}" for name in AMOUNTS)}
        FROM ledger_settled_usage WHERE build IN (SELECT build FROM {own})"""
    _store(warehouse, selection, heads, parts, {"zone": zone, "calendar": calendar})


def _store(
    warehouse: Warehouse, selection: Selection, heads: str, parts: str, parameters: Parameters
) -> None:
    """Store a build for each row of `heads`, with the `parts` of the same day summed by slice and keys."""
    # A digest and its sums must come from the same rows, which the last setting ensures.
    warehouse.execute(
        f"""INSERT INTO {ROLLUP} (day, days, versions, day_digest, calendar, unsettled, first_ms, last_ms,
            open_since, last_ends, cuts, {", ".join(f"`entries.{name}`" for name in _ENTRY)})
        SELECT day, days, versions, day_digest, {{calendar:String}}, instants, earliest, latest, opened, ends,
            arrayFilter(cut -> cut > earliest AND cut < latest, {selection.cut_array()}),
            {", ".join(f"all_{name}" for name in _ENTRY)}
        FROM ({heads}) AS heads
        LEFT JOIN (
            SELECT day, minIf(start_ms, NOT open) AS earliest, maxIf(until_ms, NOT open) AS latest,
                min(if(open, start_ms, {LATEST})) AS opened,
                maxMap(map(toString(cluster), until_ms)) AS ends,
                {", ".join(f"groupArray({name}) AS all_{name}" for name in _ENTRY)}
            FROM (
                SELECT day, if(open, from_ms, slice) AS stretch, open, lasted, {_KEYS},
                    min(from_ms) AS start_ms, max(to_ms) AS until_ms,
                    {", ".join(f"sum(part_{name}) AS {name}" for name in AMOUNTS)}
                FROM ({parts}) GROUP BY ALL
            ) GROUP BY day
        ) AS summed USING (day)
        SETTINGS join_use_nulls = 0, use_skip_indexes_if_final = 0, enable_shared_storage_snapshot_in_query = 1""",
        {**selection.parameters, **parameters},
    )
