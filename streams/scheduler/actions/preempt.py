"""Evicts jobs of strictly lower priority from the same queue."""

from collections.abc import Iterator

from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.framework.reasons import EvictionReason
from streams.scheduler.pending.request import PodSetRequest
from streams.scheduler.preemption.evaluator import VictimPolicy


def victim_policies(fits: FitCache, request: PodSetRequest) -> Iterator[VictimPolicy]:
    queue, priority = request.job.queue, request.job.priority
    use = fits.cluster.queue_use[queue]
    if min(use.priorities, default=priority) < priority or not use.pipelined.is_empty():
        yield VictimPolicy(
            "preempt",
            EvictionReason.PREEMPTED,
            fits.policy.preemptable,
            lambda job: job.queue == queue and job.priority < priority,
            None,
        )
