"""Makes a node whose kubelet keeps rejecting pods the last resort. It is on under any `tiers`."""

import numpy as np

from streams.messages import events
from streams.messages.records import Allocation
from streams.model import ClusterInfo, JobInfo, TaskInfo
from streams.scheduler.cache.node_table import Floats, NodeTable
from streams.scheduler.framework.hooks import Hooks
from streams.scheduler.framework.recorder import EventRecorder
from streams.timestamps import MINUTE, format_time

_REJECTIONS = 3
_WINDOW = 10 * MINUTE
# Far below any sum of scores, yet a node with it still fits.
_PENALTY = -1e9
_REASONS = (
    "UnexpectedAdmissionError",
    "OutOf",
    "TopologyAffinityError",
    "SMTAlignmentError",
    "NodeAffinity",
    "NodeShutdown",
)


class RejectingNodes:
    def __init__(self, cluster: ClusterInfo, table: NodeTable, recorder: EventRecorder) -> None:
        self._cluster = cluster
        self._table = table
        self._recorder = recorder
        self._rejected: dict[str, dict[str, int]] = {}
        """By node and pod UID, the times of the latest rejections."""
        self._until: dict[str, int] = {}
        self.hooks = Hooks(placement_score=self._scores, indifferent=lambda task: not self._until)

    def note(self, job: JobInfo, record: Allocation, reason: str) -> None:
        """Note a bound pod's `status.reason`. It may be told of one pod more than once."""
        now, uid, node, time = self._cluster.now, record.uid, record.node, record.end
        if time is None or time <= now - _WINDOW or not reason.startswith(_REASONS):
            return
        self._rejected = {
            name: times for name, times in self._rejected.items() if max(times.values()) > now - _WINDOW
        }
        times = {uid: time} | self._rejected.get(node, {})
        latest = sorted(times.items(), key=lambda each: each[1])[-_REJECTIONS:]
        self._rejected[node] = dict(latest)
        if len(latest) < _REJECTIONS or latest[0][1] <= now - _WINDOW:
            return
        was_passed_over = self._until.get(node, 0) > now
        until = self._until[node] = latest[-1][1] + _WINDOW
        if not was_passed_over:
            data = events.NodeRejections(
                **self._recorder.about(job), node=node, reason=reason, until=format_time(until)
            )
            self._recorder.emit(events.NodePassedOver, job, data, f"node-passed-over/{node}/{uid}")

    def _scores(self, task: TaskInfo) -> Floats | None:
        if not self._until:
            return None
        self._until = {name: until for name, until in self._until.items() if until > self._cluster.now}
        scores, row_of = np.zeros(len(self._table.nodes)), self._table.row_of
        scores[[row_of[name] for name in self._until if name in row_of]] = _PENALTY
        return scores
