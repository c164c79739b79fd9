"""Follows the nodes' maintenance windows: warns the jobs that will not end in time, and evicts them at the start."""

import numpy as np

from streams.model import JobInfo, NodeInfo, TaskInfo
from streams.model.controls import MaintenanceWindow
from streams.model.protection import is_critical
from streams.model.task import BOUND, RUNNING
from streams.scheduler.cache.node_table import Floats
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.framework.hooks import Hooks
from streams.scheduler.framework.reasons import EvictionReason
from streams.scheduler.framework.recorder import EventRecorder
from streams.scheduler.framework.wakeups import ClusterEvent, Wakeups
from streams.scheduler.pending.request import is_short_gang
from streams.scheduler.preemption.enforcement import Cause, Enforcer, next_try
from streams.timestamps import LATEST, format_time

# Far below any sum of scores, yet a node with it still fits.
_LAST_RESORT = -1e8


class Maintenance:
    def __init__(self, fits: FitCache, recorder: EventRecorder, wakeups: Wakeups, enforcer: Enforcer) -> None:
        self.hooks = Hooks(
            placement_score=self._last_resort_for_repairs,
            indifferent=lambda task: not fits.maintenance.by_node,
        )
        self._cluster = fits.cluster
        self._windows = fits.maintenance
        self._recorder = recorder
        self._wakeups = wakeups
        self._enforcer = enforcer
        self._changed: dict[str, None] = {}
        """The nodes whose windows may have changed."""
        self._next_edge = self._retry_at = LATEST
        self._unreviewed: dict[str, None] = {}
        self._not_empty: dict[str, None] = {}
        """The nodes whose pods are looked at in this cycle, and at `_retry_at`."""
        self._started: dict[str, MaintenanceWindow] = {}
        self._warned: dict[str, MaintenanceWindow] = {}
        """These two are what has been announced, by node and by pod UID."""
        fits.cluster.node_watchers.append(self)

    def node_changed(self, node: NodeInfo) -> None:
        if node.maintenance or node.name in self._windows.by_node:
            self._changed[node.name] = None

    def added(self, task: TaskInfo, job: JobInfo) -> None:
        if task.node_name in self._windows.by_node and (task.status is RUNNING or task.status is BOUND):
            self._unreviewed[task.node_name] = None

    def removed(self, task: TaskInfo, job: JobInfo) -> None:
        """A pod that leaves calls for nothing."""

    def forget(self, task: TaskInfo) -> None:
        self._warned.pop(task.uid, None)

    def begin_cycle(self) -> list[NodeInfo]:
        """Bring the windows up to date. Return the nodes whose window has just changed, begun or ended."""
        cluster, now, turned = self._cluster, self._cluster.now, []
        if self._changed or now >= self._next_edge:
            before, windows = self._windows.by_node, {}
            for name in before | self._changed:
                node = cluster.nodes.get(name)
                if node and node.maintenance and node.maintenance.end > now:
                    windows[name] = node.maintenance
                is_on = name in windows and windows[name].start <= now
                if node and (node.under_maintenance != is_on or before.get(name) != windows.get(name)):
                    node.under_maintenance, self._unreviewed[name] = is_on, None
                    cluster.update_capacity(node)
                    turned.append(node)
            self._windows.set(windows)
            self._changed = {}
            self._started = {name: each for name, each in self._started.items() if name in windows}
            edges = (each.start if each.start > now else each.end for each in windows.values())
            self._next_edge = min(edges, default=LATEST)
        if self._next_edge < LATEST:
            self._wakeups.post_at(ClusterEvent.TICK, self._next_edge)
        return turned

    def retry(self) -> None:
        """Have the next cycle look again at the nodes on which some of our pods have stayed."""
        self._unreviewed |= self._not_empty
        self._not_empty, self._retry_at = {}, LATEST

    def enforce(self) -> None:
        if self._cluster.now >= self._retry_at:
            self.retry()
        if self._unreviewed:
            self._review_nodes()
        if self._not_empty:
            self._wakeups.post_at(ClusterEvent.TICK, self._retry_at)

    def _review_nodes(self) -> None:
        cluster = self._cluster
        names, self._unreviewed = self._unreviewed, {}
        nodes = [cluster.nodes[name] for name in names if name in cluster.nodes]
        left: dict[TaskInfo, str] = {}
        for key in dict.fromkeys(task.job for node in nodes for task in node.tasks.values()):
            left |= self._review(cluster.jobs[key])
        for node in nodes:
            if node.under_maintenance and node.maintenance:
                self._note_left(node, node.maintenance, left)

    def _review(self, job: JobInfo) -> dict[TaskInfo, str]:
        """Warn or evict a job's pods on all nodes at once, since together they may be more than it can spare."""
        now, windows = self._cluster.now, self._windows.by_node
        due, warnings = list[TaskInfo](), dict[Cause, list[TaskInfo]]()
        for task in job.tasks_in(BOUND, RUNNING):
            window, warned = windows.get(task.node_name), self._warned.get(task.uid)
            if not (window or warned) or is_critical(task):
                continue
            if window and window.start <= now:
                due.append(task)
            elif window and task.managed and (task.deadline or LATEST) > window.start:
                if warned != window:
                    self._warned[task.uid] = window
                    warnings.setdefault(_cause(window), []).append(task)
            elif warned:
                del self._warned[task.uid]
                warnings.setdefault(Cause(EvictionReason.MAINTENANCE, None, revision=now), []).append(task)
        for cause, tasks in warnings.items():
            self._enforcer.warn(job, tasks, cause)
        return self._enforcer.evict(job, due, _cause(windows[due[0].node_name])) if due else {}

    def _note_left(self, node: NodeInfo, window: MaintenanceWindow, left: dict[TaskInfo, str]) -> None:
        staying = [task for task in node.tasks.values() if task in left]
        if any(task.managed for task in staying):
            self._not_empty[node.name] = None
            self._retry_at = min(self._retry_at, next_try(self._cluster.now, window.start))
        if self._started.get(node.name) != window:
            self._started[node.name] = window
            self._recorder.emit_maintenance(
                node.name,
                f"started/{self._recorder.mode}/{window.start}/{window.planned}",
                phase="started",
                start=format_time(window.start),
                end=format_time(window.end),
                author=window.author,
                reason=window.reason,
                left={f"{task.namespace}/{task.name}": left[task] for task in staying},
            )

    def _is_indifferent(self, task: TaskInfo) -> bool:
        return not self._windows.by_node or self._cluster.jobs[task.job].min_available == 1

    def _last_resort_for_repairs(self, task: TaskInfo) -> Floats | None:
        """Only a gang's replacement may go where it will not end in time, and it should not if it has a choice."""
        if not self._windows.by_node or not is_short_gang(self._cluster.jobs[task.job]):
            return None
        limit = task.time_limit
        closed = self._windows.closed_rows(self._cluster.now + limit if limit else LATEST)
        return None if closed is None else np.where(closed, _LAST_RESORT, 0.0)


def _cause(window: MaintenanceWindow) -> Cause:
    return Cause(EvictionReason.MAINTENANCE, window.start, window.author, window.reason, window.planned)
