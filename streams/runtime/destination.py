"""Where a run or a replay sends what it sees."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from streams.settings import Settings
from streams.settings.billing import BillingSettings
from streams.simulator.demo_cluster import demo_billing
from streams.warehouse import Warehouse, open_warehouse
from streams.warehouse.billing import find_tariff, store_billing


@dataclass(frozen=True, slots=True)
class Destination:
    cluster: str
    settings: Settings
    data_folder: Path
    clickhouse: str | None
    kafka: str | None

    def open_warehouse(self, *, write: bool = True) -> Warehouse:
        warehouse = open_warehouse(self.data_folder, self.clickhouse, self.settings, write=write)
        with ExitStack() as on_failure:
            on_failure.enter_context(warehouse)
            if write:
                _drop_demo_teams(warehouse)
            on_failure.pop_all()
        return warehouse


def _drop_demo_teams(warehouse: Warehouse) -> None:
    """Teams hold for every cluster, so made-up ones must go before a real one joins a demo."""
    stored = find_tariff(warehouse, BillingSettings()).settings
    if stored.prices and stored == demo_billing(stored.prices[0].cluster or ""):
        store_billing(warehouse, replace(stored, teams=()))
