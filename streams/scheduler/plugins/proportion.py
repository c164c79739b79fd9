"""Queue shares: who goes first, hard limits, and how much a queue may reclaim."""

from collections.abc import Mapping
from typing import Any

from streams.messages.records import Shortfall
from streams.model import JobInfo, QueueInfo, Resource
from streams.model.resource import dominant_share
from streams.scheduler.entitlement.entitlement import Entitlement
from streams.scheduler.entitlement.limits import LendingLimit, over_capability
from streams.scheduler.framework.hooks import ByKey, Hooks
from streams.scheduler.framework.session import Session, read_arguments
from streams.settings.section import Section


def precedence(queues: Entitlement, queue: QueueInfo) -> tuple[int, bool]:
    """Return what counts before any share: priority, then being below the guarantee."""
    return -queue.priority, not (queues.tree.has_guarantees and queues.is_below_guarantee(queue.name))


def plugin(session: Session, arguments: Mapping[str, Any]) -> Hooks:
    read_arguments(arguments, Section)
    queues, lending = session.queues, LendingLimit(session.cluster, session.queues)

    def rank(queue: QueueInfo) -> tuple[int, bool, float]:
        share = dominant_share(queues.held(queue.name), session.cluster.capacity)
        return *precedence(queues, queue), share / queue.weight

    def limit(job: JobInfo, charge: Resource, future: bool) -> Shortfall | None:
        return over_capability(queues, queues.tree.path(job.queue), charge, future) or lending.check(
            job, charge
        )

    # Without a `preemptive` hook no job reclaims. What each may take is for the victim search to weigh.
    return Hooks(queue_order=ByKey(rank), allocatable=limit, preemptive=lambda job, charge: True)
