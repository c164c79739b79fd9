"""Records each queue's shares and waiting jobs when they change, for `top queue` and `explain`."""

from collections.abc import Mapping

from msgspec.structs import replace

from streams.messages.records import QueueState
from streams.model import ClusterInfo, QueueInfo
from streams.model.resource import units_per_whole
from streams.scheduler.cache.queue_tree import QueueTree
from streams.scheduler.scheduler import Scheduler


class QueueStates:
    def __init__(self, name: str) -> None:
        self._name = name
        self._latest: dict[str, QueueState] = {}

    def names(self, cluster: ClusterInfo) -> set[str]:
        """Return the queues that exist, or whose removal is still to be recorded."""
        return self._latest.keys() | cluster.queues.keys() | cluster.queue_use.keys()

    def changes(
        self, cluster: ClusterInfo, scheduler: Scheduler | None, *, decided: bool
    ) -> list[QueueState]:
        """Return the states that changed. Waiting jobs are read again only if a cycle has just `decided`."""
        if not cluster.now:
            return []
        tree = QueueTree(cluster)
        # Jobs may name a queue that does not exist, and they wait in it all the same.
        unknown = {
            name: QueueInfo(name, open=False) for name, use in cluster.queue_use.items() if use.has_jobs
        }
        states = {
            name: self._state(queue, cluster, tree, scheduler, decided)
            for name, queue in (unknown | cluster.queues).items()
        }
        changes = [
            state
            for name, state in states.items()
            if name not in self._latest or replace(self._latest[name], time=state.time) != state
        ]
        changes += [
            QueueState(cluster=self._name, queue=name, time=cluster.now, present=False)
            for name in self._latest
            if name not in states
        ]
        self._latest = states
        for name in cluster.queue_use.keys() - states.keys():
            if cluster.queue_use[name].releasing.is_empty():
                del cluster.queue_use[name]
        return changes

    def _state(
        self,
        queue: QueueInfo,
        cluster: ClusterInfo,
        tree: QueueTree,
        scheduler: Scheduler | None,
        decided: bool,
    ) -> QueueState:
        name = queue.name
        uses = [cluster.queue_use[each] for each in tree.subtree(name)]
        line = self._latest[name].line if scheduler and name in self._latest else []
        if scheduler and decided:
            line = scheduler.line(name)
        return QueueState(
            cluster=self._name,
            queue=name,
            time=cluster.now,
            parent=queue.parent,
            open=queue.open,
            weight=queue.weight,
            guarantee=_wholes(tree.physical(queue.guarantee)),
            capability=_wholes({**tree.physical(queue.capability), **queue.capability}),
            deserved=_wholes(tree.deserved().get(name, {})),
            allocated=tree.total(name, "allocated", "releasing").in_wholes(),
            pending=tree.total(name, "pending", "pipelined").in_wholes(),
            running_jobs=sum(len(use.running_jobs) for use in uses),
            waiting_jobs=sum(len(use.waiting_jobs) for use in uses),
            line=line,
            history=scheduler.history(name) if scheduler else {},
        )


def _wholes(amounts: Mapping[str, int]) -> dict[str, float]:
    return {name: amount / units_per_whole(name) for name, amount in amounts.items()}
