"""The changes that would win back most of the wasted hours."""

from collections import defaultdict

import numpy as np

from streams.answers.waste import Advice
from streams.engine.waste.causes import Cause, IdleReason
from streams.reports.totals import Numbers, cost, hours, unpriced_hours
from streams.scheduler.framework.reasons import Reason
from streams.warehouse.queries.usage import Table

_SHOWN = 5
_LEAST_SHARE = 0.01
_WOULD_HAVE_FIT = "while its jobs would have fit"
_BY_REASON: dict[str, str] = {
    IdleReason.SCATTERED: "Pack {pool} tighter, or defragment it: jobs waited while enough GPUs lay scattered.",
    IdleReason.STRANDED: "Ask for less CPU or memory in {pool}: GPUs were free on nodes that lacked the rest.",
    IdleReason.RESERVATION: (
        "Give time limits to the jobs in {pool}, so that they can backfill: they would have fit on reserved GPUs."
    ),
    IdleReason.BEFORE_MAINTENANCE: "Give time limits to the jobs in {pool}, so that they can run before maintenance.",
    IdleReason.NOT_BOUND: "Check the quotas and affinities in {pool}: another scheduler left pods that would fit.",
    IdleReason.CONSTRAINTS: "Loosen the affinities, ports or volumes of the jobs of {queue}: they had room.",
    Reason.QUEUE_LIMIT: f"Raise the limits of {{queue}}: GPUs were free {_WOULD_HAVE_FIT}.",
    Reason.RESOURCE_QUOTA: f"Raise the ResourceQuotas behind {{queue}}: GPUs were free {_WOULD_HAVE_FIT}.",
    Reason.BUDGET_SPENT: f"Use `whenSpent: last` for the budgets of {{queue}}: GPUs were free {_WOULD_HAVE_FIT}.",
    Reason.SCHEDULING_GATED: f"Lift the scheduling gates in {{queue}} sooner: GPUs were free {_WOULD_HAVE_FIT}.",
    Reason.BEHIND_OLDER_JOBS: f"Drop the plugin `fifo`: GPUs were free for {{queue}} {_WOULD_HAVE_FIT}.",
    "Cordoned": "Uncordon or remove the cordoned nodes of {pool}.",
    "NotReady": "Repair or remove the nodes of {pool} that were not ready.",
    "Unhealthy": "Replace the failed GPUs of {pool}.",
}
_ANY_REASON = f"Look into the jobs of {{queue}} that waited as {{reason}}: GPUs were free {_WOULD_HAVE_FIT}."
_BY_CAUSE: dict[str, str] = {
    Cause.NO_DEMAND: "Shrink or lend out {pool}: no waiting pod could have used these GPUs.",
    Cause.HELD_IDLE: "Have {queue} release the GPUs that it holds idle: `top idle` lists the present holders.",
    Cause.LOST_TO_EVICTION: "Checkpoint the jobs of {queue}, or raise its guarantee: they were evicted.",
}


def best_changes(table: Table, charged: Numbers) -> list[Advice]:
    """Rank the changes by money if all of their hours have a price, and otherwise by hours."""
    several = len(set(table["cluster"])) > 1
    sums: dict[tuple[str, str], Numbers] = defaultdict(lambda: np.zeros(3))
    names = ("cluster", "pool", "model", "queue", "cause", "reason", "winnable")
    for amounts, cluster, pool, model, queue, cause, reason, winnable in zip(
        charged.T, *(table[name] for name in names), strict=True
    ):
        if winnable or (cause == Cause.UNAVAILABLE and reason in _BY_REASON):
            template = _BY_REASON.get(reason, _ANY_REASON)
        elif not (template := _BY_CAUSE.get(cause, "")):
            continue
        where = f" of cluster {cluster}" if several else ""
        pool = f"the pool {pool}{f' ({model})' if model else ''}{where}"
        sums[template.format(pool=pool, queue=f"the queue {queue}{where}", reason=reason), cause] += amounts
    all_priced = not any(unpriced_hours(each) for each in sums.values())

    def ranked_by(amounts: Numbers) -> float:
        return float(np.nan_to_num(cost(amounts)) if all_priced else hours(amounts))

    least = _LEAST_SHARE * sum(map(ranked_by, sums.values()))
    best = sorted(sums.items(), key=lambda each: (-ranked_by(each[1]), each[0]))[:_SHOWN]
    return [
        Advice(change, cause, float(hours(amounts)), float(cost(amounts)) if amounts[0] else None)
        for (change, cause), amounts in best
        if amounts.any() and ranked_by(amounts) >= least
    ]
