"""The moves under way, each of which holds its destination for the moved pod's replacement, and those of late."""

from collections.abc import Collection, Mapping
from hashlib import sha256

import numpy as np

from streams.messages.records import Shortfall
from streams.model import JobInfo, Resource, TaskInfo
from streams.model.task import BOUND, RUNNING
from streams.scheduler.binding.deadlines import Move, Moves
from streams.scheduler.cache.node_table import Ints
from streams.scheduler.entitlement.entitlement import Entitlement
from streams.scheduler.entitlement.limits import over_capability
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.framework.hooks import Hooks
from streams.scheduler.framework.wakeups import ClusterEvent, Wakeups
from streams.scheduler.pending.request import PodSetRequest
from streams.scheduler.reservation.replacements import ReplacementReservation
from streams.timestamps import DAY, SECOND


def lasting_name(job: JobInfo) -> str:
    """Name a job so that it is known again when all its pods have been replaced."""
    return f"{job.namespace}/{job.run.kind}/{job.name}"


class MoveHolds:
    def __init__(
        self, fits: FitCache, queues: Entitlement, wakeups: Wakeups, *, timeout: int, cooldown: int
    ) -> None:
        self.hooks = Hooks(allocatable=self._held_capability)
        self.saved = Moves()
        self._fits = fits
        self._cluster = fits.cluster
        self._queues = queues
        self._wakeups = wakeups
        self._timeout = timeout
        self._cooldown = cooldown

    def begin(self, destinations: Mapping[TaskInfo, tuple[str, Resource]], gpu_hours: float) -> None:
        """Note the moves of one plan. Each pod is given with its new node and what it will hold there."""
        saved, now = self.saved, self._cluster.now
        saved.cooling = {name: until for name, until in saved.cooling.items() if until > now}
        saved.costs = [*(each for each in saved.costs if each[0] > now - DAY), (now, gpu_hours)]
        for task, (node, charge) in destinations.items():
            job = self._cluster.jobs[task.job]
            until = now + task.shape.spec.termination_grace_period_seconds * SECOND + self._timeout
            saved.under_way[task.uid] = Move(
                job.key, lasting_name(job), job.queue, node, _asked(task), charge.amounts(), until
            )
            saved.cooling[lasting_name(job)] = now + self._cooldown
            self._wakeups.post_at(ClusterEvent.TICK, until)

    def is_cooling(self, job: JobInfo) -> bool:
        return self.saved.cooling.get(lasting_name(job), 0) > self._cluster.now

    def cost_of_last_day(self) -> float:
        return sum(hours for time, hours in self.saved.costs if time > self._cluster.now - DAY)

    def awaits(self, job: JobInfo) -> bool:
        """Whether room is held for a pod of this job."""
        moves = self.saved.under_way
        return bool(moves) and any(move.owner == lasting_name(job) for move in moves.values())

    def review(self) -> None:
        """Give up the destinations of pods that were not evicted after all, or not replaced in time."""
        jobs = self._cluster.jobs
        for uid, move in list(self.saved.under_way.items()):
            task = jobs[move.job].tasks.get(uid) if move.job in jobs else None
            if move.until <= self._cluster.now or (task and task.status in (BOUND, RUNNING)):
                self._release(uid)
            else:
                self._wakeups.post_at(ClusterEvent.TICK, move.until)

    def destinations(self, request: PodSetRequest) -> dict[TaskInfo, str]:
        """Return the nodes held for a request's pods, if one is held for each."""
        if not self.awaits(request.job):
            return {}
        moves, tasks = self.saved.under_way, request.first_choice
        matched = self._match(request.job, tasks)
        return {task: moves[uid].node for uid, task in matched.items()} if len(matched) == len(tasks) else {}

    def reservations(self, against: PodSetRequest) -> list[ReplacementReservation]:
        """Return all the held room but a request's own, summed by node."""
        if not self.saved.under_way:
            return []
        table, claims = self._fits.table, dict[int, Ints]()
        own = {} if against.pipelined else self._match(against.job, against.first_choice)
        for uid, move in self.saved.under_way.items():
            if uid not in own and (row := table.row_of.get(move.node)) is not None:
                claims[row] = table.vector(move.charge) + claims.get(row, 0)
        rows, amounts = np.array([*claims]), np.array([*claims.values()])
        return [ReplacementReservation(against.job, rows, frozenset(claims), amounts)] if claims else []

    def note_placed(self, job: JobInfo, tasks: Collection[TaskInfo]) -> None:
        for uid in self._match(job, tasks) if self.awaits(job) else ():
            self._release(uid)

    def _match(self, job: JobInfo, tasks: Collection[TaskInfo]) -> dict[str, TaskInfo]:
        """Pair pods with the moves of their job and size: those that stand on a destination with that one."""
        owner, matched = lasting_name(job), dict[str, TaskInfo]()
        moves = {uid: move for uid, move in self.saved.under_way.items() if move.owner == owner}
        for on_its_node in (True, False):
            for task in tasks:
                alike = (
                    uid
                    for uid, move in moves.items()
                    if (not on_its_node or move.node == task.node_name) and move.asked == _asked(task)
                )
                if task not in matched.values() and (uid := next(alike, None)):
                    matched[uid] = task
                    del moves[uid]
        return matched

    def _release(self, uid: str) -> None:
        del self.saved.under_way[uid]
        self._wakeups.post(ClusterEvent.REPLACEMENT_RELEASED)

    def _held_capability(self, job: JobInfo, charge: Resource, future: bool) -> Shortfall | None:
        """Keep other jobs out of the capability that a moved pod has left."""
        if not self.saved.under_way or self.awaits(job):
            return None
        tree = self._queues.tree
        for queue in tree.path(job.queue):
            total = charge.clone()
            for move in self.saved.under_way.values() if queue.capability else ():
                if queue in tree.path(move.queue):
                    total.add(Resource.of(move.charge))
            if limit := over_capability(self._queues, [queue], total, future=True):
                return limit
        return None


def _asked(task: TaskInfo) -> str:
    """What a pod and its replacement have in common: their role, request and selectors."""
    return f"{task.role}/{sha256(task.shape.fit_key).hexdigest()[:16]}"
