"""Ends eviction loops.

Priority and guarantees each have one direction. Shares do not: with several resources or reaches, the room that one job
takes for a share can give another a ground to take it back, by way of a third.
"""

from collections.abc import Iterable

from streams.model import ClusterInfo, JobInfo
from streams.scheduler.binding.deadlines import Gain
from streams.scheduler.framework.wakeups import ClusterEvent, Wakeups
from streams.timestamps import DAY, MINUTE

_LASTING = 10 * MINUTE
_LOSSES = 2


class Thrashing:
    """A workload that keeps losing the room that was reclaimed for it claims no share for a day."""

    def __init__(self, cluster: ClusterInfo, wakeups: Wakeups, min_run_time: int) -> None:
        self._cluster = cluster
        self._wakeups = wakeups
        self._lasting = _LASTING + min_run_time
        self.gains: dict[str, Gain] = {}
        """By workload, since a job that is made again may have another name. The oldest come first."""

    def bars(self, job: JobInfo) -> bool:
        gain = self.gains.get(_workload(job))
        if gain is None or gain.losses < _LOSSES or self._cluster.now >= gain.time + DAY:
            return False
        self._wakeups.post_at(ClusterEvent.PROTECTION_ENDED, gain.time + DAY)
        return True

    def note(self, beneficiary: JobInfo, victims: Iterable[JobInfo]) -> None:
        """Count an eviction, or the taking of a nomination."""
        now, gains, reclaims = self._cluster.now, self.gains, False
        for victim in victims:
            reclaims = reclaims or victim.queue != beneficiary.queue
            gain = gains.get(_workload(victim))
            if gain and gain.is_held and now < gain.time + self._lasting:
                gains[_workload(victim)] = Gain(gain.time, gain.losses + 1, is_held=False)
        while gains and now >= gains[oldest := next(iter(gains))].time + DAY:
            del gains[oldest]
        if reclaims and not self.bars(beneficiary):
            gain = gains.pop(_workload(beneficiary), None)
            has_lasted = gain is None or (gain.is_held and now >= gain.time + self._lasting)
            gains[_workload(beneficiary)] = Gain(
                now, gain.losses if gain and not has_lasted else 0, is_held=True
            )


def _workload(job: JobInfo) -> str:
    return f"{job.namespace}/{job.run.kind}/{job.run.workload or job.name}"
