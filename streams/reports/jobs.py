"""Jobs: what runs, what waits, and why."""

from difflib import get_close_matches
from typing import get_args

import msgspec
from msgspec.structs import replace

from streams.answers.interventions import Intervention
from streams.answers.jobs import Explanation, JobPage, JobState, JobSummary, split_job_name
from streams.billing.tariff import Tariff
from streams.errors import InvalidInputError, NotFoundError
from streams.messages.events import Description, Ending, Wait
from streams.messages.history import History
from streams.messages.records import Waiter
from streams.messages.training import TrainingSummary
from streams.reports.queues import queue_history, queue_waiters
from streams.reports.stored_events import stored_event
from streams.settings.billing import BillingSettings
from streams.timestamps import LATEST, SECOND, format_time, parse_time
from streams.warehouse import Row, Warehouse
from streams.warehouse.billing_rules import find_tariff, stored_rules
from streams.warehouse.queries.clusters import cluster_marks
from streams.warehouse.queries.jobs import JobFilter, query_queues, query_run_events
from streams.warehouse.queries.runs import RunCost, finished_runs, run_costs, unfinished_runs

_INTERVENTIONS_SHOWN = 20
_NO_POSITION = (None, None, 0)
_STATE_ORDER = {state: index for index, state in enumerate(get_args(JobState))}


class UnknownJobError(NotFoundError):
    """No stored event names that job."""


def list_jobs(
    warehouse: Warehouse,
    job_filter: JobFilter,
    at: int | None = None,
    finished: int = 0,
    billing: BillingSettings | None = None,
) -> list[JobSummary]:
    """List running jobs by size, waiting ones in queue order, then the last `finished` jobs to end."""
    at = LATEST if at is None else at
    rows = unfinished_runs(warehouse, job_filter, at)
    rows += finished_runs(warehouse, job_filter, at, 0, finished)[0] if finished else []
    jobs = sorted(_summaries(warehouse, rows, job_filter.cluster, at), key=_order)
    return _with_costs(warehouse, jobs, at, billing)


def search_jobs(
    warehouse: Warehouse,
    job_filter: JobFilter,
    state: JobState | None,
    at: int | None,
    page: range,
    billing: BillingSettings | None = None,
    *,
    pending: bool = False,
) -> JobPage:
    """One page of the list of all jobs: the unfinished ones as `list_jobs` has them, then the last to end first."""
    at = LATEST if at is None else at
    rows = [] if state == "finished" else unfinished_runs(warehouse, job_filter, at)
    current = sorted(_summaries(warehouse, rows, job_filter.cluster, at), key=_order)
    current = [job for job in current if state in (None, job.state)]
    if pending:
        current = [job for job in current if job.waiting or job.state == "waiting"]
        current.sort(key=lambda job: (job.waiting and job.waiting.place) or LATEST)
    jobs, total = current[page.start : page.stop], len(current)
    if state in (None, "finished") and not pending:
        rows, past = finished_runs(
            warehouse, job_filter, at, max(0, page.start - total), len(page) - len(jobs)
        )
        jobs += _summaries(warehouse, rows, job_filter.cluster, at)
        total += past
    return JobPage(_with_costs(warehouse, jobs, at, billing), total)


def find_job(
    warehouse: Warehouse,
    name: str,
    cluster: str | None,
    at: int | None = None,
    uid: str | None = None,
    billing: BillingSettings | None = None,
) -> JobSummary:
    """Find the run `uid` of `NAMESPACE/JOB`, or without one its current run, else its last."""
    namespace, job = split_job_name(name)
    runs = list_jobs(warehouse, JobFilter(cluster, namespace, job, job_uid=uid), at, 1, billing)
    if not runs:
        # A Deployment, a CronJob or a LeaderWorkerSet has several jobs, none of its own name.
        runs = list_jobs(warehouse, JobFilter(cluster, namespace, workload=job, job_uid=uid), at, 1, billing)
    current = [run for run in runs if run.state != "finished"]
    if len(clusters := sorted({run.cluster for run in current})) > 1:
        raise InvalidInputError(f"{name} is in the clusters {', '.join(clusters)}: name one")
    if runs:
        return _with_interventions(warehouse, next((run for run in current if run.waiting), runs[0]), at)
    if uid is not None:
        raise UnknownJobError(f"no run {uid[:80]!r} of {name} is known")
    known = [row["name"] for row in unfinished_runs(warehouse, JobFilter(cluster), at or LATEST)]
    close = get_close_matches(name, known, n=1)
    hint = f"did you mean {close[0]}?" if close else "`slotstream top job` lists the current ones"
    raise UnknownJobError(f"no job {name} is known: {hint}")


def _summaries(warehouse: Warehouse, rows: list[Row], cluster: str | None, at: int) -> list[JobSummary]:
    if not rows:
        return []
    clocks = {name: min(at, mark) for name, mark in cluster_marks(warehouse).items()}
    current = [row["job_uid"] for row in rows if not row["finished"]]
    positions = _QueuePositions(
        warehouse, query_queues(warehouse, cluster, at, runs=current) if current else []
    )
    return [_summary(row, clocks.get(row["cluster"], 0), positions) for row in rows]


def _with_costs(
    warehouse: Warehouse, jobs: list[JobSummary], at: int, billing: BillingSettings | None
) -> list[JobSummary]:
    if not jobs:
        return []
    tariff = find_tariff(warehouse, billing or BillingSettings())
    costs = run_costs(warehouse, tariff, {job.job_uid for job in jobs}, at) if tariff.rules.prices else {}
    return [replace(job, cost=costs.get((job.cluster, job.job_uid), RunCost()).cost) for job in jobs]


def _with_interventions(warehouse: Warehouse, job: JobSummary, at: int | None) -> JobSummary:
    types = [kind.__struct_config__.tag for kind in get_args(Intervention)]
    rows = query_run_events(warehouse, job.cluster, job.job_uid, types, at or LATEST, _INTERVENTIONS_SHOWN)
    found = map(stored_event, reversed(rows))
    return replace(job, interventions=[each for each in found if isinstance(each, Intervention)])


class _QueuePositions:
    """The waiting jobs that the queue states list, with their positions.

    These are usually fresher than a job's `waiting` event, which is sent only when the reason changes.
    """

    def __init__(self, warehouse: Warehouse, queues: list[Row]) -> None:
        self._lengths = {(row["cluster"], row["queue"]): row["waiting_jobs"] for row in queues}
        self._histories = {(row["cluster"], row["queue"]): queue_history(row) for row in queues}
        by_team = any(budget.team for history in self._histories.values() for budget in history.budgets)
        self._tariff = Tariff(stored_rules(warehouse)) if by_team else None
        self._places = {
            (row["cluster"], waiter.job_uid): (place, waiter, row["time_ms"])
            for row in queues
            for place, waiter in enumerate(queue_waiters(row), start=1)
        }

    def size(self, row: Row, job: Description) -> tuple[int, float]:
        """The job's pods and GPUs. Its event counts only the pods that existed when it was sent."""
        _, waiter, _ = self._places.get((row["cluster"], row["job_uid"]), _NO_POSITION)
        pods, gpus = (waiter.pods, waiter.gpus) if waiter and waiter.pods else (job.pods, job.gpus)
        return max(pods, row.get("held_pods", 0)), max(gpus, float(row.get("held_gpus", 0)))

    def explain(self, row: Row, queue: str, user: str, clock: int) -> Explanation | None:
        """Why the job waits, from its queue's state or its last event, whichever is newer."""
        wait: Waiter | Wait
        place, waiter, recorded = self._places.get((row["cluster"], row["job_uid"]), _NO_POSITION)
        # Queue states are recorded every few seconds, so an event can be newer.
        if waiter and recorded >= row["last_step_ms"]:
            wait = waiter
            expected = None if waiter.expected_start is None else format_time(waiter.expected_start)
        elif row["wait"] and row["last_step"] in ("waiting", "bind-failed"):
            wait = msgspec.json.decode(row["wait"], type=Wait)
            expected = wait.expected_start
        else:
            return None
        team = self._tariff.team(clock, row["name"].partition("/")[0], user) if self._tariff else ""
        return Explanation(
            reason=wait.reason,
            message=wait.message,
            nodes=wait.nodes,
            usable_nodes=wait.usable_nodes,
            shortfalls=wait.shortfalls,
            expected_start=expected,
            place=place,
            waiting_in_queue=max(place or 0, self._lengths.get((row["cluster"], queue), 0)),
            history=_of_user(self._histories.get((row["cluster"], queue), History()), user, team),
        )


def _of_user(history: History, user: str, team: str) -> History:
    share = history.fair_share
    return History(
        fair_share=share and replace(share, users={user: share.users.get(user, 0.0)}),
        budgets=[
            budget for budget in history.budgets if budget.user in ("", user) and budget.team in ("", team)
        ],
    )


def _summary(row: Row, clock: int, positions: _QueuePositions) -> JobSummary:
    fields = msgspec.json.decode(row["description"])
    job = msgspec.convert(fields, Ending if "outcome" in fields else Description)
    ending = job if isinstance(job, Ending) else None
    # The operator writes its last phase after the last pod has ended, so `Finished` does not have it.
    training = msgspec.json.decode(row["training"], type=TrainingSummary) if row["training"] else None
    bound, held = row.get("held_pods", 0), float(row.get("held_gpus", 0))
    pods, gpus = positions.size(row, job)
    waiting = None if ending else positions.explain(row, job.queue, job.user, clock)
    if waiting and waiting.place is None and bound == pods > 0:
        # Another scheduler has bound the pods since.
        waiting = None
    state = _state(row, ending, bound, waiting)
    namespace, _, name = row["name"].partition("/")
    end = parse_time(ending.finished) if ending else clock
    return JobSummary(
        cluster=row["cluster"],
        namespace=namespace,
        job=name,
        job_uid=row["job_uid"],
        kind=training.kind if training else job.kind,
        workload=job.workload,
        user=job.user,
        queue=job.queue,
        priority=job.priority,
        mode=job.mode,
        state=state,
        phase=_phase(state, training, ending),
        outcome=ending.outcome if ending else None,
        min_members=job.min_members,
        pods=pods,
        bound_pods=bound,
        nodes=row.get("nodes", []),
        requested_gpus=gpus,
        allocated_gpus=held,
        gpu_hours=float(row.get("total_hours", ending.gpu_hours if ending else 0)),
        preemptions=row["preemptions"],
        submitted=job.submitted,
        started=job.started,
        finished=ending.finished if ending else None,
        age_seconds=max(0, end - parse_time(job.submitted)) / SECOND,
        training=training,
        holds_gpus_after_finishing=bool(training and training.finished and held),
        waiting=waiting,
        spared_because=job.spared_because,
        shadow_preemptions=row["shadow_preemptions"],
    )


def _state(row: Row, ending: Ending | None, bound: int, waiting: Explanation | None) -> JobState:
    if ending:
        return "finished"
    if bound:
        return "running"
    return "placed" if waiting is None and row["last_step"] in ("placed", "bound") else "waiting"


def _phase(state: JobState, training: TrainingSummary | None, ending: Ending | None) -> str:
    # A training job that was deleted while it ran never reports a last phase.
    if training and (training.finished or not ending):
        return training.phase.value
    return (ending.outcome if ending else state).capitalize()


def _order(job: JobSummary) -> tuple[object, ...]:
    within: tuple[object, ...] = (-job.allocated_gpus,)
    if job.finished:
        within = (-parse_time(job.finished),)
    elif job.state == "waiting":
        place = job.waiting.place if job.waiting else None
        within = (job.cluster, job.queue, place is None, place, -job.age_seconds)
    return (_STATE_ORDER[job.state], *within, job.cluster, job.namespace, job.job)
