"""One run of a job over time: when it waited and why, when it ran, its events, pods and utilization."""

from collections.abc import Iterator, Sequence
from math import ceil, fsum
from typing import get_args

from streams.answers.events import describe_event, short_type
from streams.answers.jobs import JobSummary
from streams.answers.timeline import Activity, RunPod, Span, Step, Timeline
from streams.messages import events
from streams.reports.stored_events import stored_event
from streams.reports.waste.waits import wait_spans
from streams.timestamps import LATEST, SECOND, format_time, parse_time
from streams.warehouse import Row, Warehouse
from streams.warehouse.queries.jobs import query_run_events
from streams.warehouse.queries.run_pods import run_activity, run_pods

MOST_STEPS = 500
_POINTS = 120
_ALL_TYPES = [kind.__struct_config__.tag for kind in get_args(events.Event)]

_Interval = tuple[int, int]


def job_timeline(warehouse: Warehouse, job: JobSummary, at: int | None = None) -> Timeline:
    """Report the run as it was known at `at`, by default the latest time."""
    at = LATEST if at is None else at
    rows = query_run_events(warehouse, job.cluster, job.job_uid, _ALL_TYPES, at, MOST_STEPS + 1)
    steps = [_step(stored_event(row)) for row in reversed(rows[:MOST_STEPS])]
    # A job that has passed to another team would otherwise seem to have waited meanwhile.
    pods = run_pods(warehouse.with_all_load(), job.cluster, job.job_uid, at)
    held = _union([(pod["first_ms"], pod["last_ms"]) for pod in pods])
    samples = []
    if held:
        first, last = held[0][0], held[-1][1]
        samples = run_activity(
            warehouse, job.cluster, job.job_uid, first, last, ceil((last - first) / _POINTS) or 1
        )
    waited_last = max((row["time_ms"] for row in rows if row["type"].endswith(".waiting")), default=0)
    return Timeline(
        spans=_spans(warehouse, job, held, waited_last),
        steps=steps,
        steps_cut=len(rows) > MOST_STEPS,
        pods=list(map(_pod, pods)),
        activity=[
            Activity(
                format_time(row["first_ms"]),
                format_time(row["last_ms"]),
                row["used_hours"] / row["measured_hours"],
            )
            for row in samples
        ],
        measured_gpu_hours=fsum(row["measured_hours"] for row in samples),
        used_gpu_hours=fsum(row["used_hours"] for row in samples),
    )


def _union(intervals: Sequence[_Interval]) -> list[_Interval]:
    """Join intervals that are sorted by their starts."""
    joined: list[_Interval] = []
    for start, end in intervals:
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(joined[-1][1], end))
        else:
            joined.append((start, end))
    return joined


def _spans(warehouse: Warehouse, job: JobSummary, held: list[_Interval], waited_last: int) -> list[Span]:
    """The job waits until its start, as `explain` counts it, and afterwards whenever it has no pod on a node."""
    submitted = parse_time(job.submitted)
    end = submitted + round(job.age_seconds * SECOND)
    started = parse_time(job.started) if job.started else end
    running = [(max(first, started), last) for first, last in held if last > started]
    # The time after the last pod is no wait if the job only had yet to be declared finished.
    waits_on = job.state in ("waiting", "placed") or any(waited_last >= last for _, last in running[-1:])
    waits = _between(running, submitted, end if waits_on else started)
    found: list[tuple[int, int, str | None]] = [(first, last, None) for first, last in running]
    found += wait_spans(warehouse, job, list(waits))
    return [Span(format_time(first), format_time(last), cause) for first, last, cause in sorted(found)]


def _between(intervals: Sequence[_Interval], start: int, end: int) -> Iterator[_Interval]:
    """The gaps from `start` through the intervals, and then on to `end` if that is later."""
    for first, last in (*intervals, (end, end)):
        if first > start:
            yield start, first
        start = max(start, last)


def _step(event: events.Event) -> Step:
    data = event.data
    is_decision = isinstance(data, events.Decision | events.Eviction | events.DueEviction)
    winner = data.beneficiary if isinstance(data, events.Eviction) else ""
    return Step(
        event.time,
        short_type(event),
        describe_event(event),
        data.mode == "bind" or not is_decision,
        None if winner in ("", event.subject) else winner,
    )


def _pod(row: Row) -> RunPod:
    return RunPod(
        pod=row["name"],
        node=row["node_name"],
        model=row["model_name"],
        gpus=float(row["held_gpus"]),
        start=format_time(row["first_ms"]),
        end=None if row["held"] else format_time(row["last_ms"]),
        outcome=row["ending"],
        estimated=bool(row["is_estimated"]),
        gpu_hours=float(row["total_hours"]),
    )
