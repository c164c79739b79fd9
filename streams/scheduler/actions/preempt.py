"""Evicts jobs of strictly lower priority from the same queue."""

from streams.scheduler.asks import Ask
from streams.scheduler.eviction import Grounds
from streams.scheduler.session import Session

REASON = "Preempted"


def grounds(session: Session, ask: Ask) -> Grounds | None:
    queue, priority = ask.job.queue, ask.job.priority
    use = session.cluster.queue_use[queue]
    if min(use.priorities, default=priority) >= priority and use.pipelined.is_empty():
        return None
    return Grounds("preemptable", lambda job: job.queue == queue and job.priority < priority, None)
