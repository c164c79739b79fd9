"""How to reach ClickHouse, and how long history is kept."""

from streams.settings.section import Duration, DurationField, Section
from streams.timestamps import DAY, SECOND


class RetentionSettings(Section, frozen=True):
    """Counted back from each cluster's mark. What is not set is kept for ever."""

    allocations: DurationField | None = None
    """Closed allocations, node history, gaps and GPU samples."""
    events: DurationField | None = None
    """The events of finished jobs, queue states and dead letters."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(kept and kept.ms < DAY for kept in (self.allocations, self.events)):
            raise ValueError("retention must be at least 1d; leave it out to keep history for ever")


class WarehouseSettings(Section, frozen=True):
    password_file: str | None = None
    """Without it, the variable SLOTSTREAM_CLICKHOUSE_PASSWORD is read."""
    ca_file: str | None = None
    """The certificate authority of an https:// server."""
    query_timeout: DurationField = Duration("5m")
    query_memory_mib: int = 4096
    retention: RetentionSettings = RetentionSettings()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.query_timeout.ms < SECOND or not 64 <= self.query_memory_mib <= 2**24:
            raise ValueError("queryTimeout must be at least 1s, and queryMemoryMib from 64 to 16777216")
