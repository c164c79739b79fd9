"""Where a run or a replay sends what it sees."""

from dataclasses import dataclass
from pathlib import Path

from streams.settings import Settings
from streams.warehouse import Warehouse, open_warehouse


@dataclass(frozen=True, slots=True)
class Destination:
    cluster: str
    settings: Settings
    data_folder: Path
    clickhouse: str | None
    kafka: str | None

    def open_warehouse(self, *, write: bool = True) -> Warehouse:
        return open_warehouse(self.data_folder, self.clickhouse, self.settings, write=write)
