"""Evicts jobs of strictly lower priority from the same queue."""

from collections.abc import Iterator

from streams.scheduler.framework.session import Session
from streams.scheduler.pending.request import Ask
from streams.scheduler.preemption.evaluator import Grounds

REASON = "Preempted"


def grounds(session: Session, ask: Ask) -> Iterator[Grounds]:
    queue, priority = ask.job.queue, ask.job.priority
    use = session.cluster.queue_use[queue]
    if min(use.priorities, default=priority) < priority or not use.pipelined.is_empty():
        yield Grounds(
            "preempt", "preemptable", lambda job: job.queue == queue and job.priority < priority, None
        )
