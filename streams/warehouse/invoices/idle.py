"""Charges teams for their shares of the pools' idle hours."""

from collections import defaultdict
from collections.abc import Iterator

from streams.billing.charges import Charge, Charger
from streams.settings.billing import PRICE_SELECTORS
from streams.warehouse.base import Row, Warehouse
from streams.warehouse.queries.idle import POOL_COLUMNS, IdleTime, Pool
from streams.warehouse.queries.selection import Selection
from streams.warehouse.queries.usage import Table, allocated_time


def idle_charges(warehouse: Warehouse, charger: Charger) -> list[Charge]:
    month, selection = charger.month, Selection(charger.cuts)
    idle = IdleTime(warehouse, selection, [0] * len(charger.cuts))
    use = allocated_time(warehouse, selection, [], [*POOL_COLUMNS, "namespace", "user"])
    teams: dict[Pool, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for row, (pool, share) in zip(_rows(use), idle.shares(use), strict=True):
        if share:
            teams[pool][charger.team(row["slice"], row["namespace"], row["user"])] += share
    shares: dict[tuple[str, str, str, float | None], float] = defaultdict(float)
    for row, pool in zip(_rows(idle.nodes), idle.pools(idle.nodes), strict=True):
        price = charger.prices(row["slice"], *(row[name] for name in PRICE_SELECTORS))["gpu"]
        for team, share in teams[pool].items():
            shares[team, row["model"], row["pool"], price] += row["idle_ms"] * share
    return [
        Charge(
            usage_month=month.name,
            kind="idle",
            team=team,
            resource="gpu",
            model=model,
            pool=pool,
            price=price,
            numerator=round(idle_ms * charger.terms.idle_share),
            denominator=1,
            start=month.start,
            end=month.end,
        )
        for (team, model, pool, price), idle_ms in shares.items()
    ]


def _rows(table: Table) -> Iterator[Row]:
    return (dict(zip(table, values, strict=True)) for values in zip(*table.values(), strict=True))
