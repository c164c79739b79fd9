"""The two ways to win back GPUs that are off by default: moving pods, and evicting idle holders."""

from typing import Annotated

import msgspec

from streams.settings.section import Duration, DurationField, Section

Names = tuple[Annotated[str, msgspec.Meta(min_length=1)], ...]


class DefragmentSettings(Section, frozen=True):
    after: DurationField = Duration("5m")
    """How long a job waits before pods are moved for it. None is moved to save it less than this."""
    crowded_after: DurationField | None = Duration("8h")
    """How long it must have been first in line where jobs of one GPU have lately waited. Null ignores them."""
    collect_after: DurationField | None = Duration("1h")
    """How long a job that spans nodes waits before free GPUs are kept as destinations. Null for never."""
    restart_time: DurationField = Duration("2m")
    """What a move costs each GPU beyond the work since the last checkpoint."""
    cooldown: DurationField = Duration("6h")
    """How long a job is not moved again."""
    max_pods: Annotated[int, msgspec.Meta(ge=1, le=256)] = 64
    """How many pods may be on the move at once."""
    max_gpu_hours_per_day: Annotated[float, msgspec.Meta(ge=0)] | None = None
    """How much the moves of any 24 hours may cost."""


class IdleReclaimSettings(Section, frozen=True):
    kinds: Names = ()
    queues: Names = ()
    """It applies to workloads of these kinds, and to all in or below these queues."""
    after: DurationField = Duration("2h")
    """How long a holder's GPUs are idle before it is warned."""
    grace: DurationField = Duration("30m")
    """How long they stay idle after the warning before it may be evicted."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.after.ms:
            raise ValueError("`after` must be above 0")

    @property
    def enabled(self) -> bool:
        return bool(self.kinds or self.queues)
