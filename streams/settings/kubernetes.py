"""How the connector watches and writes."""

from typing import Annotated

import msgspec

from streams.settings.section import Duration, DurationField, Section
from streams.timestamps import SECOND

_Count = Annotated[int, msgspec.Meta(ge=1, le=10_000)]
_Name = Annotated[
    str,
    msgspec.Meta(
        pattern=r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$",
        description="up to 63 small letters, digits or inner dashes",
    ),
]


class KubernetesSettings(Section, frozen=True):
    page_size: _Count = 500
    watch_timeout: DurationField = Duration("1m")
    discovery_interval: DurationField = Duration("10s")
    lease_namespace: _Name = "kube-system"
    lease_name: _Name | None = None
    lease_duration: DurationField = Duration("15s")
    concurrent_binds: _Count = 128
    volume_timeout: DurationField = Duration("10m")
    device_timeout: DurationField = Duration("10m")
    status_writes_per_second: _Count = 100
    write_events: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for key, duration, least in (
            ("watchTimeout", self.watch_timeout, 1),
            ("discoveryInterval", self.discovery_interval, 1),
            ("leaseDuration", self.lease_duration, 3),
            ("volumeTimeout", self.volume_timeout, 1),
            ("deviceTimeout", self.device_timeout, 1),
        ):
            if duration.ms < least * SECOND:
                raise ValueError(f"{key} must be at least {least}s")
