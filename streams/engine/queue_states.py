"""Records each queue's shares and waiting jobs when they change, for `top queue` and `explain`."""

from collections.abc import Mapping

from msgspec.structs import replace

from streams.engine.context import Context
from streams.messages.records import QueueState, Waiter
from streams.model import ClusterInfo, QueueInfo
from streams.model.resource import GPUS, units_per_whole
from streams.scheduler.entitlement.entitlement import Entitlement
from streams.scheduler.observer import Observer
from streams.scheduler.scheduler import Scheduler


class QueueStates:
    def __init__(self, name: str) -> None:
        self._name = name
        self._latest: dict[str, QueueState] = {}
        self._observer: tuple[ClusterInfo, Observer] | None = None

    def names(self, cluster: ClusterInfo) -> set[str]:
        """Return the queues that exist, or whose removal is still to be recorded."""
        return self._latest.keys() | cluster.queues.keys() | cluster.queue_use.keys()

    def changes(self, context: Context, *, decided: bool) -> list[QueueState]:
        """Return the states that changed. Waiting jobs are read again only if a cycle has just `decided`."""
        cluster, scheduler = context.cluster, context.scheduler
        if not cluster.now:
            return []
        queues = scheduler.queues if scheduler else self._observed(context)
        queues.refresh()
        lines = {name: state.line for name, state in self._latest.items()} if scheduler else {}
        if scheduler and decided:
            lines = scheduler.lines()
        # Jobs may name a queue that does not exist, and they wait in it all the same.
        unknown = {
            name: QueueInfo(name, open=False) for name, use in cluster.queue_use.items() if use.has_jobs
        }
        states = {
            name: self._state(queue, cluster, queues, scheduler, lines.get(name, []))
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

    def _observed(self, context: Context) -> Entitlement:
        if self._observer is None or self._observer[0] is not context.cluster:
            self._observer = (context.cluster, Observer(context.cluster, context.gpus))
        return self._observer[1].entitlement()

    def _state(
        self,
        queue: QueueInfo,
        cluster: ClusterInfo,
        queues: Entitlement,
        scheduler: Scheduler | None,
        line: list[Waiter],
    ) -> QueueState:
        name, tree = queue.name, queues.tree
        uses = [cluster.queue_use[each] for each in tree.subtree(name)]
        # A limit on a resource that every GPU is offered under is also one on `gpus`.
        limits = queues.terms.gpu_limits.get(name, {}).values()
        overall = [most for pools, most in limits if len(pools) == queues.terms.pools.count]
        capability = tree.queues.get(name, queue).capability
        return QueueState(
            cluster=self._name,
            queue=name,
            time=cluster.now,
            defined=name in cluster.queues,
            parent=queue.parent,
            open=queue.open,
            weight=queue.weight,
            guarantee=_wholes(queues.guarantee(name).amounts()),
            capability=_wholes({**capability, **({GPUS: min(overall)} if overall else {})}),
            deserved=_wholes(queues.deserved(name) if name in cluster.queues else {}),
            allocated=tree.total(name, "allocated", "releasing").in_wholes(),
            pending=tree.total(name, "pending", "pipelined").in_wholes(),
            running_jobs=sum(len(use.running_jobs) for use in uses),
            waiting_jobs=sum(len(use.waiting_jobs) for use in uses),
            line=line,
            history=scheduler.history(name) if scheduler else {},
        )


def _wholes(amounts: Mapping[str, float]) -> dict[str, float]:
    return {name: round(amount / units_per_whole(name), 6) for name, amount in amounts.items()}
