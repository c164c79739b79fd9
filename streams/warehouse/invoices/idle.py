"""Shares each pool's idle hours among the teams that used the pool, in proportion to their GPU-hours."""

from collections import defaultdict
from collections.abc import Iterator

from streams.billing.charges import Charge, Charger
from streams.settings.billing import PRICE_SELECTORS
from streams.warehouse.base import Row, Warehouse
from streams.warehouse.queries.clusters import twin_families
from streams.warehouse.queries.selection import Selection
from streams.warehouse.queries.usage import Table, allocated_time, capacity_time


def idle_charges(warehouse: Warehouse, charger: Charger) -> list[Charge]:
    month, families = charger.month, twin_families(warehouse)

    def pool_of(row: Row) -> tuple[str, str]:
        cluster: str = row["cluster"]
        return families.get(cluster, cluster), row["pool"]

    used: dict[tuple[str, str], dict[str, float]] = defaultdict(lambda: defaultdict(float))
    columns = ["cluster", "pool", "namespace", "user"]
    for row in _rows(allocated_time(warehouse, Selection(charger.cuts), [], columns)):
        if row["gpu_ms"]:
            team = charger.team(row["slice"], row["namespace"], row["user"])
            used[pool_of(row)][team] += row["gpu_ms"]
    shares: dict[tuple[str, str, str, float | None], float] = defaultdict(float)
    for row in _rows(capacity_time(warehouse, Selection(charger.cuts), [], PRICE_SELECTORS)):
        teams = used[pool_of(row)]
        price = charger.prices(row["slice"], *(row[name] for name in PRICE_SELECTORS))["gpu"]
        for team, gpu_ms in teams.items():
            shares[team, row["model"], row["pool"], price] += row["idle_ms"] * gpu_ms / sum(teams.values())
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
