"""The data folder, ClickHouse server and Kafka that a run or a replay uses."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from streams.settings import Settings
from streams.settings.billing import BillingSettings
from streams.warehouse import Warehouse, open_warehouse


@dataclass(frozen=True, slots=True)
class Backends:
    cluster: str
    settings: Settings
    data_folder: Path
    clickhouse: str | None
    kafka: str | None
    store_billing: Callable[[Warehouse, BillingSettings], None] = lambda warehouse, section: None

    def open_warehouse(self, *, write: bool = True) -> Warehouse:
        warehouse = open_warehouse(self.data_folder, self.clickhouse, self.settings, write=write)
        with ExitStack() as on_failure:
            on_failure.enter_context(warehouse)
            if write:
                self.store_billing(warehouse, self.settings.billing)
            on_failure.pop_all()
        return warehouse
