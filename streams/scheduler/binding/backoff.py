"""Pauses after the API server has refused to bind or to evict a pod."""

from streams.model import ClusterInfo, JobInfo
from streams.scheduler.binding.deadlines import Refusals
from streams.scheduler.framework.reasons import Reason
from streams.scheduler.framework.wakeups import ClusterEvent, Wakeups
from streams.scheduler.pending.request import Blocker
from streams.timestamps import MINUTE, SECOND

_FIRST_PAUSE = 2 * SECOND
_LONGEST_PAUSE = 5 * MINUTE
_SPARED_AFTER_REFUSAL = MINUTE


class BackOff:
    def __init__(self, cluster: ClusterInfo, wakeups: Wakeups) -> None:
        self._cluster = cluster
        self._wakeups = wakeups
        self.refused: dict[str, Refusals] = {}
        self.spared: dict[str, int] = {}
        """By pod UID, until when no eviction is tried again."""

    def note_refused_binding(self, uid: str, message: str) -> None:
        times = self.refused[uid].times if uid in self.refused else 0
        pause = min(_FIRST_PAUSE << min(times, 16), _LONGEST_PAUSE)
        self.refused[uid] = Refusals(times + 1, self._cluster.now + pause, message)

    def note_refused_eviction(self, uid: str) -> None:
        until = self.spared[uid] = self._cluster.now + _SPARED_AFTER_REFUSAL
        self._wakeups.post_at(ClusterEvent.PROTECTION_ENDED, until)

    def forget(self, uid: str) -> None:
        self.refused.pop(uid, None)
        self.spared.pop(uid, None)

    def blockers(self, job: JobInfo) -> dict[str, Blocker]:
        """Return, by UID, the job's pods whose binding was refused a short while ago."""
        blockers = {}
        for uid in self.refused.keys() & job.tasks.keys() if self.refused else ():
            _, until, message = self.refused[uid]
            if until > self._cluster.now:
                blockers[uid] = Blocker(Reason.BACKING_OFF, f"its binding was refused: {message}")
                self._wakeups.requeue_at(job.key, until)
        return blockers

    def was_refused(self, job: JobInfo) -> bool:
        return bool(self.refused) and not self.refused.keys().isdisjoint(job.tasks.keys())
