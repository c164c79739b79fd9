"""Fair share that remembers: the queue, and in it the user, that has lately had the least goes first."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from heapq import nlargest
from math import exp, log
from typing import Any

import msgspec

from streams.messages.frames import UsageSnapshot
from streams.messages.history import FairShare, History
from streams.model import JobInfo, QueueInfo, Resource, TaskInfo
from streams.model.resource import CARD, GPUS, dominant_share
from streams.model.task import RELEASING
from streams.scheduler.framework.hooks import ByKey, Hooks
from streams.scheduler.framework.session import Session, read_arguments
from streams.scheduler.plugins.proportion import precedence
from streams.scheduler.plugins.usage.tracker import UsageTracker, Use
from streams.settings.section import Section
from streams.timestamps import HOUR, MINUTE

# What is held now counts as if for this much longer, so that near equals take turns within one cycle.
_LOOK_AHEAD = 15 * MINUTE
_USERS_SHOWN = 200


@dataclass(slots=True)
class _Meter:
    time: int = 0
    gpus: int = 0
    decayed: float = 0
    """GPU-milliseconds, as of `time`."""


class _DecayedUse(UsageTracker):
    def __init__(self, session: Session, half_life: int) -> None:
        super().__init__(session.cluster)
        self._mean_life = half_life / log(2)
        self.changes = 0
        self.queues: defaultdict[str, _Meter] = defaultdict(_Meter)
        self.users: defaultdict[str, defaultdict[str, _Meter]] = defaultdict(lambda: defaultdict(_Meter))

    def restart(self, snapshot: UsageSnapshot) -> None:
        self.changes += 1
        self.queues.clear()
        self.users.clear()
        for use in snapshot.uses:
            for meter in (self.queues[use.queue], self.users[use.queue][use.user]):
                meter.time, meter.decayed = snapshot.until, meter.decayed + use.decayed

    def step(self, use: Use, pods: int, time: int) -> None:
        self.changes += 1
        ago, gpus = self.now - time, pods * use.gpus
        missed = gpus / CARD * self._mean_life * (1 - exp(-ago / self._mean_life)) if ago else 0
        for meter in (self.queues[use.queue], self.users[use.queue][use.user]):
            meter.decayed = self.read(meter) + missed
            meter.gpus += gpus

    def read(self, meter: _Meter | None) -> float:
        if meter is None:
            return 0
        now = self.now
        if now > meter.time:
            steady = meter.gpus / CARD * self._mean_life
            meter.decayed = steady + (meter.decayed - steady) * exp((meter.time - now) / self._mean_life)
            meter.time = now
        return meter.decayed


class _FairShare:
    def __init__(self, session: Session, half_life: int) -> None:
        self._session = session
        self._cluster = session.cluster
        self.past = _DecayedUse(session, half_life)
        self._held: dict[tuple[str, str], Resource] = {}
        self._summed_at: tuple[object, ...] = ()
        self._sums: dict[str, float] = {}
        self._holders: dict[str, tuple[str, str]] = {}
        """By pod UID, since a job's user can change while it runs."""

    def added(self, task: TaskInfo, job: JobInfo) -> None:
        if task.node_name and task.managed and task.status is not RELEASING:
            key = self._holders[task.uid] = _pair(job.queue, job.run.user)
            (self._held.get(key) or self._held.setdefault(key, Resource())).add(task.resreq)

    def removed(self, task: TaskInfo, job: JobInfo) -> None:
        key = self._holders.pop(task.uid, None)
        if key and key in self._held and self._held[key].sub(task.resreq).is_empty():
            del self._held[key]

    def rank_queue(self, queue: QueueInfo) -> tuple[int, bool, float]:
        held = self._session.queues.held(queue.name)
        use = self._queue_use(queue.name) + self._ahead(held)
        return *precedence(self._session.queues, queue), use / queue.weight

    def rank_user(self, job: JobInfo) -> float:
        use = self.past.read(self.past.users[job.queue].get(job.run.user))
        held, namespace = (
            self._held.get((job.queue, job.run.user)),
            self._cluster.namespace_info.get(job.run.namespace),
        )
        return (use + (self._ahead(held) if held else 0)) / (namespace.weight if namespace else 1)

    def history(self, queue: str) -> dict[str, Any]:
        users = {user: self.past.read(meter) for user, meter in self.past.users[queue].items()}
        heaviest = nlargest(_USERS_SHOWN, users, key=users.__getitem__)
        share = FairShare(
            half_life=str(self._session.settings.fair_share.half_life),
            gpu_hours=_shown(self._queue_use(queue)),
            users={user: _shown(users[user]) for user in heaviest if _shown(users[user])},
        )
        return dict(msgspec.to_builtins(History(fair_share=share)))

    def _queue_use(self, name: str) -> float:
        past, tree = self.past, self._session.queues.tree
        if name not in tree.children:
            return past.read(past.queues.get(name))
        # A parent may have thousands of children, so its sum is kept for as long as none of theirs can differ.
        if self._summed_at != (past.now, past.changes, tree):
            self._summed_at, self._sums = (past.now, past.changes, tree), {}
        if name not in self._sums:
            self._sums[name] = sum([past.read(past.queues.get(each)) for each in tree.subtree(name)])
        return self._sums[name]

    def _ahead(self, held: Resource) -> float:
        """Weigh what is held now by its dominant share, so that without a past the order is that of DRF."""
        capacity = self._cluster.capacity
        return dominant_share(held, capacity) * (capacity.scalars.get(GPUS) or CARD) / CARD * _LOOK_AHEAD


@lru_cache(maxsize=4096)
def _pair(queue: str, user: str) -> tuple[str, str]:
    """Return one shared tuple for all of a user's pods, to save memory."""
    return queue, user


def _shown(gpu_milliseconds: float) -> float:
    """Round to few digits, because each change is another row in the ledger."""
    return round(float(f"{max(gpu_milliseconds, 0) / HOUR:.4g}"), 2)


def plugin(session: Session, arguments: Mapping[str, Any]) -> Hooks:
    read_arguments(arguments, Section)
    half_life = session.settings.fair_share.half_life.ms
    if not half_life:
        return Hooks()
    share = _FairShare(session, half_life)
    session.cluster.sums.append(share)
    return Hooks(
        queue_order=ByKey(share.rank_queue),
        job_order=ByKey(share.rank_user, keeps_arrival_order=True),
        usage=share.past.note_snapshot,
        allocation=share.past.note_allocation,
        history=share.history,
    )
