"""Tells the engine which pods are idle, from the stored samples."""

from streams.messages.frames import IdleSnapshot
from streams.settings import Settings
from streams.timestamps import MINUTE
from streams.warehouse import Warehouse
from streams.warehouse.queries.gpu_samples import idle_throughout, last_sample

_THRESHOLD = 0.05
"""As in the view `idle_holders`."""
_DELIVERY_TIME = 3 * MINUTE
"""How long a sample may take to be stored and to reach the engine."""


def idle_snapshot(warehouse: Warehouse, cluster: str, settings: Settings) -> IdleSnapshot | None:
    """Return None if idle reclaim is off, or if there are no samples."""
    reclaim, interval = settings.scheduling.idle_reclaim, settings.prometheus.sample_every.ms
    if not (reclaim.enabled and interval and (time := last_sample(warehouse, cluster))):
        return None
    since = max(time - reclaim.after.ms, 0)
    pods = idle_throughout(warehouse, cluster, since, time, _THRESHOLD)
    return IdleSnapshot(since, time, time + interval + _DELIVERY_TIME, _THRESHOLD, pods)
