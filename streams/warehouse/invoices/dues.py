"""Holds one month of the ledger against what has been invoiced for it."""

import hashlib
import heapq
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import groupby
from operator import itemgetter

import msgspec

from streams.billing.charges import Charge, Charger, Pod, corrections
from streams.billing.credits import Refunds
from streams.billing.keys import Families
from streams.billing.months import Month
from streams.settings.billing import PRICE_SELECTORS, InvoiceTerms
from streams.settings.section import parse_duration
from streams.warehouse.base import Row, Warehouse
from streams.warehouse.invoices.book import ENTRIES, Book
from streams.warehouse.invoices.idle import idle_charges
from streams.warehouse.queries.clusters import twin_families
from streams.warehouse.queries.selection import Selection

_POD = ("created_ms", "uid", "namespace", "pod")
_HELD = (
    *_POD,
    *PRICE_SELECTORS,
    *("node", "job", "workload", "user", "estimated"),
    *("gpu_numerator", "gpu_denominator", "cpu_milli", "memory_bytes"),
)
_CLIPPED = "greatest(start_ms, {start:Int64}), least(until_ms, {end:Int64})"
_NODES_IN_MONTH = "all_node_capacity WHERE start_ms < {end:Int64} AND until_ms > {start:Int64}"
_pod_of = itemgetter(*_POD)
# Idle time is added up in floating point, so two readings of one ledger may differ by this many milliseconds.
_IDLE_NOISE = 2


class Dues:
    def __init__(self, book: Book, name: str) -> None:
        self._book = book
        self._warehouse = book.warehouse
        self._month = month = book.month(name)
        tariffs, families = book.tariffs(name), twin_families(book.warehouse)
        self.refunds = Refunds(
            [each for each in book.credits if each.start < month.end and month.start < each.end],
            _failures(book.warehouse, month, tariffs[0].rules.invoices, families),
            _lost_work(book.warehouse, month, tariffs[0].rules.invoices),
            families,
        )
        self.charger = Charger(month, tariffs, self.refunds)

    def fingerprint(self) -> str:
        """Changes with anything that can change what is due. Take it before `outstanding`."""
        selection = Selection(self._month[1:])
        nodes = f"{', '.join(PRICE_SELECTORS)}, node, gpus, usable_gpus"
        [sums] = self._warehouse.query(
            f"""SELECT sum(cityHash64({", ".join(_HELD)}, {_CLIPPED})) AS pods,
                (SELECT sum(cityHash64({nodes}, {_CLIPPED})) FROM {_NODES_IN_MONTH}) AS nodes
            FROM {selection.allocations()}""",
            selection.parameters,
        )
        refunds = self.refunds
        facts = [sums, refunds.credits, sorted(refunds.failures.items()), sorted(refunds.lost_work.items())]
        return hashlib.sha256(msgspec.json.encode([*facts, refunds.families])).hexdigest()

    def outstanding(self) -> Iterator[Charge]:
        """Yield what is due and not yet invoiced. For an open month that is everything."""
        is_closed, is_whole = self._month.name in self._book.closed, True
        idle_invoiced: list[Charge] = []
        with closing(pods_of(self._warehouse, self._month)) as pods, closing(self._invoiced()) as entries:
            for allocations, invoiced in _paired(pods, entries):
                due = self.charger.due(allocations)
                if not is_closed:
                    yield from due
                elif not invoiced or invoiced[0]["known"]:
                    yield from corrections(due, list(map(_charge, invoiced)))
                elif invoiced[0]["kind"] == "idle":
                    idle_invoiced = list(map(_charge, invoiced))
                else:
                    # Nothing that the ledger learns removes a pod, so a missing one is lost data and no refund.
                    is_whole = False
        if self.charger.terms.idle_share and is_whole:
            idle = idle_charges(self._warehouse, self.charger)
            changed = corrections(idle, idle_invoiced) if is_closed else idle
            yield from (each for each in changed if abs(each.numerator) > _IDLE_NOISE)

    def _invoiced(self) -> Generator[tuple[Pod, list[Row]], None, None]:
        if self._month.name not in self._book.closed:
            return
        ours = (
            f"{ENTRIES} FINAL WHERE usage_month = {{month:String}} AND attempt IN {{attempts:Array(String)}}"
        )
        sql = f"""
            SELECT *, created AS created_ms, (created, uid) IN (
                SELECT created, uid FROM ledger_allocations WHERE created IN (SELECT created FROM {ours})
            ) AS known
            FROM {ours} ORDER BY created, uid, namespace, pod, month"""
        attempts = [each.attempt for each in self._book.closed.values()]
        yield from _by_pod(self._warehouse.stream(sql, {"month": self._month.name, "attempts": attempts}))


def pods_of(
    warehouse: Warehouse, month: Month, filters: Mapping[str, Sequence[str]] | None = None
) -> Generator[tuple[Pod, list[Row]], None, None]:
    """Yield each pod with its allocations in a month, in the order of the pods."""
    selection = Selection(month[1:], filters or {})
    source = selection.allocations(columns=(*_HELD, "start_ms", "until_ms"))
    return _by_pod(
        warehouse.stream(f"SELECT * FROM {source} ORDER BY {', '.join(_POD)}", selection.parameters)
    )


def _by_pod(rows: Generator[Row, None, None]) -> Generator[tuple[Pod, list[Row]], None, None]:
    with closing(rows):
        yield from ((pod, list(group)) for pod, group in groupby(rows, _pod_of))


def _paired(
    held: Iterable[tuple[Pod, list[Row]]], invoiced: Iterable[tuple[Pod, list[Row]]]
) -> Iterator[tuple[list[Row], list[Row]]]:
    """Yield each pod's allocations with its invoice entries. Both come in the order of the pods."""
    sides = heapq.merge(
        ((pod, "held", rows) for pod, rows in held),
        ((pod, "invoiced", rows) for pod, rows in invoiced),
        key=itemgetter(0),
    )
    for _, found in groupby(sides, itemgetter(0)):
        by_side = {side: rows for _, side, rows in found}
        yield by_side.get("held", []), by_side.get("invoiced", [])


def _charge(entry: Row) -> Charge:
    return msgspec.convert(
        entry | {"price": float(entry["price"]), "numerator": int(entry["numerator"])}, Charge
    )


def _failures(
    warehouse: Warehouse, month: Month, terms: InvoiceTerms, families: Families
) -> dict[tuple[str, str], list[tuple[int, int]]]:
    failures = defaultdict(list)
    if terms.credit_failed_nodes:
        sql = f"SELECT cluster, node, ({_CLIPPED}) AS span FROM {_NODES_IN_MONTH} AND NOT ready ORDER BY start_ms"
        for row in warehouse.query(sql, {"start": month.start, "end": month.end}):
            failures[families[row["cluster"]], row["node"]].append((row["span"][0], row["span"][1]))
    return dict(failures)


def _lost_work(
    warehouse: Warehouse, month: Month, terms: InvoiceTerms
) -> dict[tuple[str, str], tuple[int, int]]:
    if not terms.credit_evictions:
        return {}
    rows = warehouse.query(
        """SELECT cluster, uid, max(until_ms) AS evicted FROM all_allocations
        WHERE outcome = 'preempted' AND created_ms < {end:Int64} AND until_ms > {start:Int64} GROUP BY ALL""",
        {"start": month.start, "end": month.end},
    )
    most = None if terms.checkpoint_every is None else parse_duration(terms.checkpoint_every)
    return {
        (row["cluster"], row["uid"]): (0 if most is None else row["evicted"] - most, row["evicted"])
        for row in rows
    }
