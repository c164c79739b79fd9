"""Turns a cluster's recorded jobs back into a workload."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from statistics import median_low

import msgspec

from streams.errors import InvalidInputError
from streams.messages.base import encode
from streams.messages.events import PodRequest
from streams.model.queue import ROOT_QUEUE
from streams.scheduler.framework.reasons import Reason
from streams.settings.scheduling import QueueSettings
from streams.simulator.recorded_pods import Work, join_replacements, started_together
from streams.simulator.workload import Job, Request, Workload
from streams.warehouse import Row, Warehouse
from streams.warehouse.queries.past_workload import query_gpu_pods, query_gpu_runs, query_queues

_SERVICES = ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Notebook", "LeaderWorkerSet")
# More nodes or another policy might have ended such a wait. Observe mode records no reason.
_WAITS_FOR_ROOM = (
    "",
    Reason.NOT_ENOUGH_RESOURCES,
    Reason.NO_MATCHING_NODES,
    Reason.TOO_LARGE,
    Reason.WAITING_FOR_RELEASE,
    Reason.QUEUE_LIMIT,
    Reason.BUDGET_SPENT,
    Reason.BEHIND_OLDER_JOBS,
)

_decode_requests = msgspec.json.Decoder(list[PodRequest]).decode


def recorded_workload(
    warehouse: Warehouse, cluster: str | None, start: int, end: int, checkpoint_every: int = 0
) -> Workload:
    """Build a workload from the GPU pods that were created in the range, or were there as it began."""
    pods = query_gpu_pods(warehouse, cluster, start, end)
    runs = {(row["cluster"], row["job_uid"]): row for row in query_gpu_runs(warehouse, cluster, start, end)}
    works: defaultdict[tuple[str, str], list[Work]] = defaultdict(list)
    for work in join_replacements(pods):
        if work.first["arrival_ms"] < end:
            works[work.first["cluster"], work.first["job_uid"]].append(work)
    ran: list[Job] = []
    waited: list[Job] = []
    undescribed = 0
    for number, key in enumerate(runs | works):
        run = _RecordedRun(f"run{number}", runs.get(key), works[key], start)
        ran += run.started_jobs(checkpoint_every)
        waited += run.unstarted_jobs()
        undescribed += len(works[key]) if not run.requests else 0
    if all(job.carried_over for job in ran):
        raise InvalidInputError(
            "no pod with GPUs is recorded for that cluster and time: check --data, --cluster, --from and --to"
        )
    jobs = sorted([*ran, *_with_typical_durations(waited, ran)], key=lambda job: job.submitted or 0)
    counts = {
        "pod(s) are still running and count as ending at the latest record": sum(pod["open"] for pod in pods),
        "job(s) never started, and are taken to run as long as their user's median job": len(waited),
        "job(s) came before the range; they take up room and are not counted": sum(
            job.carried_over for job in jobs
        ),
        "pod(s) have no record of their selectors and time limits, and may run on any node": undescribed,
    }
    delays = [pod["until_ms"] - pod["stopped_ms"] for pod in pods if pod["outcome"] == "preempted"]
    return Workload(
        [replace(job, row=row) for row, job in enumerate(jobs)],
        [f"{count:,} {what}." for what, count in counts.items() if count],
        tuple(_queue(row) for row in query_queues(warehouse, cluster, end) if row["queue"] != ROOT_QUEUE),
        median_low(delays or [0]),
    )


class _RecordedRun:
    """One run of a job. Its `row` is missing where its events are."""

    def __init__(self, owner: str, row: Row | None, works: Sequence[Work], start: int) -> None:
        self._owner, self._row, self._works, self._start = owner, row, works, start
        self._min_members = row["min_members"] if row else 1
        latest: dict[object, PodRequest] = {}
        for each in (each for text in (row["requests"] if row else ()) for each in _decode_requests(text)):
            key = (each.role, each.cpu_milli, each.memory_bytes, encode(each.gpu_request))
            each.pods = max(each.pods, latest.get(key, each).pods)
            latest[key] = each
        self.requests = list(latest.values())

    def started_jobs(self, checkpoint_every: int) -> Iterator[Job]:
        for gang in started_together(self._works, self._min_members):
            pods = [work.first for work in gang]
            asked = [self._asked_by(pod) for pod in pods]
            requests = tuple(map(_held, pods, asked))
            arrival = max(pod["arrival_ms"] for pod in pods)
            job = self._job(pods[0], pods[0]["workload_kind"], requests, asked, arrival)
            yield replace(
                job,
                # What was running as the range began gets its nodes before what was waiting.
                submitted=self._start - 1 if pods[0]["start_ms"] < self._start else job.submitted,
                durations=tuple(work.duration(checkpoint_every, self._start - 1) for work in gang),
                recorded_wait=max(0, *(work.wait - (arrival - work.first["arrival_ms"]) for work in gang)),
            )

    def unstarted_jobs(self) -> Iterator[Job]:
        """Yield the pods that waited until their job was deleted, or until the record ends."""
        run = self._row
        if run is None or run["waiting_reason"] not in _WAITS_FOR_ROOM:
            return
        # Of a job that did start, only a batch that is wholly in the range tells which pods are left.
        is_batch = self._min_members == 1 and run["kind"] not in _SERVICES
        if run["started_ms"] is not None and not (
            self._works and is_batch and run["submitted_ms"] >= self._start
        ):
            return
        started = Counter(work.first["role"] for work in self._works)
        left = []
        for each in self.requests:
            left += [each] * (each.pods - started[each.role])
            started[each.role] = max(0, started[each.role] - each.pods)
        for gang in [left] if left and self._min_members > 1 else [[each] for each in left]:
            job = self._job(run, run["kind"], tuple(map(_wanted, gang)), gang, run["submitted_ms"])
            wait = max(0, run["until_ms"] - max(run["submitted_ms"], self._start))
            yield replace(job, gives_up_after=wait, recorded_wait=wait)

    def _job(
        self,
        about: Row,
        kind: str,
        requests: tuple[Request, ...],
        asked: Sequence[PodRequest | None],
        arrival: int,
    ) -> Job:
        limits = [(each and each.time_limit_ms) or 0 for each in asked]
        return Job(
            0,
            requests,
            max(arrival, self._start),
            queue=about["queue"],
            user=about["user"],
            priority=self._row["priority"] if self._row else 0,
            time_limit=max(limits) if all(limits) else None,
            name=f"{about['namespace']}/{about['job']}",
            owner=self._owner,
            is_service=kind in _SERVICES,
            carried_over=arrival < self._start,
        )

    def _asked_by(self, pod: Row) -> PodRequest | None:
        """Find the recorded request that is most like a pod's."""
        return max(
            reversed(self.requests),
            key=lambda each: (
                each.role == pod["role"],
                each.gpu_request == pod["gpu_request"],
                (each.cpu_milli, each.memory_bytes) == (pod["cpu_milli"], pod["memory_bytes"]),
            ),
            default=None,
        )


def _held(pod: Row, asked: PodRequest | None) -> Request:
    gpus = Fraction(pod["gpu_numerator"], pod["gpu_denominator"])
    request = Request(
        gpus, pod["cpu_milli"], pod["memory_bytes"], resources=tuple(pod["gpu_request"].items())
    )
    return request._replace(rules=encode(asked.rules)) if asked else request


def _wanted(asked: PodRequest) -> Request:
    gpus, resources = Fraction(asked.gpus).limit_denominator(1000), tuple(asked.gpu_request.items())
    return Request(gpus, asked.cpu_milli, asked.memory_bytes, (), resources, encode(asked.rules))


def _with_typical_durations(waited: Sequence[Job], ran: Sequence[Job]) -> Iterator[Job]:
    """Give jobs that never ran the median duration of their user's jobs, else of all, within their limit."""
    by_user = defaultdict(list)
    for job in ran:
        by_user[job.user].append(max(job.durations))
    typical = {user: median_low(durations) for user, durations in by_user.items()}
    overall = median_low(max(job.durations) for job in ran)
    for job in waited:
        duration = typical.get(job.user, overall)
        yield replace(job, durations=(min(duration, job.time_limit or duration),) * len(job.requests))


def _queue(row: Row) -> QueueSettings:
    parent = "" if row["parent"] == ROOT_QUEUE else row["parent"]
    return QueueSettings(
        row["queue"], parent, row["weight"], guarantee=row["guarantee"], capability=row["capability"]
    )
