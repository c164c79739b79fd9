"""Evicts jobs of strictly lower priority from the same queue."""

from collections.abc import Iterator

from streams.scheduler.framework.session import Session
from streams.scheduler.pending.request import PodSetRequest
from streams.scheduler.preemption.evaluator import VictimPolicy

REASON = "Preempted"


def grounds(session: Session, ask: PodSetRequest) -> Iterator[VictimPolicy]:
    queue, priority = ask.job.queue, ask.job.priority
    use = session.cluster.queue_use[queue]
    if min(use.priorities, default=priority) < priority or not use.pipelined.is_empty():
        yield VictimPolicy(
            "preempt", "preemptable", lambda job: job.queue == queue and job.priority < priority, None
        )
