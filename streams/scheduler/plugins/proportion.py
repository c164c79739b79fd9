"""Queue shares: who goes first, hard limits, and how much a queue may reclaim."""

from collections.abc import Mapping
from typing import Any

from streams.messages.records import Shortfall
from streams.model import JobInfo, QueueInfo, Resource
from streams.model.resource import dominant_share, units_per_whole
from streams.scheduler.actions.reclaim import decisive
from streams.scheduler.framework.hooks import ByKey, Hooks
from streams.scheduler.framework.session import Session, read_arguments
from streams.settings.section import Section


def precedence(queue: QueueInfo, held: Resource) -> tuple[int, bool]:
    """What counts before any share: priority, then being below the guarantee."""
    guarantee = queue.guarantee
    satisfied = not guarantee or any(held.get(name) >= amount for name, amount in guarantee.items() if amount)
    return -queue.priority, satisfied


class _Shares:
    def __init__(self, session: Session) -> None:
        self._session = session

    def rank(self, queue: QueueInfo) -> tuple[int, bool, float]:
        held = self._session.queues.tree.total(queue.name, "allocated", "pipelined")
        return *precedence(queue, held), dominant_share(held, self._session.cluster.capacity) / queue.weight

    def limit(self, job: JobInfo, charge: Resource, future: bool) -> Shortfall | None:
        tree = self._session.queues.tree
        for queue in tree.path(job.queue):
            if not queue.capability:
                continue
            held = tree.total(queue.name, "allocated", "pipelined")
            if not future:
                held.set_max_resource(tree.total(queue.name, "allocated", "releasing"))
            for name, most in queue.capability.items():
                wanted, left = charge.get(name), max(0, most - held.get(name))
                if wanted > left:
                    units = units_per_whole(name)
                    return Shortfall(name, wanted / units, left / units, limit=f"the queue {queue.name}")
        return None

    def within_deserved(self, job: JobInfo, charge: Resource) -> bool:
        deserved = self._session.queues.deserved().get(job.queue, {})
        held = self._session.queues.tree.total(job.queue, "allocated", "pipelined").add(charge)
        return all(held.get(name) <= deserved.get(name, 0) for name in decisive(charge, deserved))


def plugin(session: Session, arguments: Mapping[str, Any]) -> Hooks:
    read_arguments(arguments, Section)
    shares = _Shares(session)
    return Hooks(queue_order=ByKey(shares.rank), allocatable=shares.limit, preemptive=shares.within_deserved)
