"""One user's jobs, spending and budgets."""

import time
from collections.abc import Collection

from msgspec.structs import asdict

from streams.endpoints.base import endpoint
from streams.endpoints.reader import Reader
from streams.errors import ForbiddenError, InvalidInputError
from streams.questions import me as questions
from streams.questions.me import BudgetLeft, Overview, Spending, UserParameters
from streams.reports import ReportQuery, usage_report
from streams.reports.jobs import list_jobs
from streams.reports.queues import queue_history
from streams.timestamps import LATEST
from streams.warehouse.billing_rules import find_tariff
from streams.warehouse.queries.jobs import JobFilter, query_queues


@endpoint(questions.me, "One user's jobs, places in line, spending and budgets", "scoped")
def me(reader: Reader, params: UserParameters) -> Overview:
    warehouse, scope = reader.warehouse, reader.scope
    user = params.user or (scope.user if scope else None)
    if user is None:
        raise InvalidInputError("name a user, since the caller is none")
    jobs = list_jobs(warehouse, JobFilter(params.cluster, user=user), billing=reader.billing)
    query = ReportQuery(
        range=params.range, by=["queue,team"], filters=[f"user={user}"], cluster=params.cluster
    )
    usage = usage_report(warehouse, reader.billing, query)
    if scope and user != scope.user and not (jobs or usage.rows):
        raise ForbiddenError(
            "that user has no job, and no use in this range, that you may see:"
            " submit a job first, or give --user the name that your jobs are billed to"
        )
    tariff, now = find_tariff(warehouse, reader.billing), time.time_ns() // 10**6
    teams = {tariff.team(now, namespace, user) for namespace in ("", *(job.namespace for job in jobs))}
    teams |= {row["team"] for row in usage.rows}
    queues = {job.queue for job in jobs} | {row["queue"] for row in usage.rows}
    spent = Spending(
        range=params.range,
        gpu_hours=usage.total.get("gpuHours") or 0,
        unpriced_gpu_hours=usage.total.get("unpricedGpuHours") or 0,
        cost=usage.total.get("cost"),
        currency=usage.currency,
    )
    return Overview(
        user=user, jobs=jobs, spent=spent, budgets=_budgets(reader, params.cluster, user, teams, queues)
    )


def _budgets(
    reader: Reader, cluster: str | None, user: str, teams: Collection[str], queues: Collection[str]
) -> list[BudgetLeft]:
    """Return the user's own budgets, then those that they share. Of several queues' copies, the newest counts."""
    found: dict[tuple[object, ...], BudgetLeft] = {}
    for row in sorted(query_queues(reader.warehouse, cluster, LATEST), key=lambda row: row["time_ms"]):
        for each in queue_history(row).budgets:
            shared = not each.user and (each.team in teams if each.team else row["queue"] in queues)
            if each.user == user or shared:
                limit = each.limit_gpu_hours if each.limit_cost is None else each.limit_cost
                left = round(max(0, (limit or 0) - (each.cost or each.gpu_hours or 0)), 2)
                key = (row["cluster"], each.owner, each.period, each.currency, limit)
                found[key] = BudgetLeft(**asdict(each), cluster=row["cluster"], left=left)
    return sorted(found.values(), key=lambda each: (not each.user, each.cluster, each.owner))
