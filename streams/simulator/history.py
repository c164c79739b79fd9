"""Turns a cluster's recorded allocations back into a workload, and its nodes into a fleet."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import groupby
from operator import itemgetter

from streams.errors import InvalidInputError
from streams.simulator.fleets import Node
from streams.simulator.workload import Job, Request, Workload
from streams.warehouse import Row, Warehouse
from streams.warehouse.queries.past_workload import query_gpu_nodes, query_gpu_pods


def recorded_workload(warehouse: Warehouse, cluster: str | None, start: int, end: int) -> Workload:
    """Build a workload from the GPU pods that started in the range, in order of arrival."""
    pods = query_gpu_pods(warehouse, cluster, start, end)
    if not pods:
        raise InvalidInputError(
            "no pod with GPUs is recorded for that cluster and time: check --data, --cluster, --from and --to"
        )
    groups = [
        group
        for _, rows in groupby(pods, itemgetter("cluster", "job_uid"))
        for group in _started_together(rows)
    ]
    groups.sort(key=_arrival)
    workload = Workload([_job(index, group) for index, group in enumerate(groups)])
    if running := sum(pod["open"] for pod in pods):
        workload.notes.append(
            f"{running:,} pod(s) are still running and count as ending at the latest record."
        )
    return workload


def recorded_nodes(warehouse: Warehouse, cluster: str | None) -> list[Node]:
    rows = query_gpu_nodes(warehouse, cluster)
    if not rows:
        raise InvalidInputError("no node with GPUs is recorded for that cluster: give --nodes a file or 80x8")
    several = len({row["cluster"] for row in rows}) > 1
    return [
        Node(
            f"{row['cluster']}.{row['node']}" if several else row["node"],
            max(1, round(row["gpus"])),
            row["cpu_milli"],
            row["memory_bytes"],
            row["model"],
        )
        for row in rows
    ]


def _started_together(pods: Iterator[Row]) -> Iterator[list[Row]]:
    """Group one job's pods, given by start time, into gangs.

    Pods that ran at the same moment form a gang, and their replacements form another.
    """
    gang: list[Row] = []
    first_end = 0
    for pod in pods:
        if pod["min_members"] <= 1 or pod["segment"]:
            yield [pod]
            continue
        if gang and pod["start_ms"] >= first_end:
            yield gang
            gang = []
        first_end = min(first_end, pod["until_ms"]) if gang else pod["until_ms"]
        gang.append(pod)
    if gang:
        yield gang


def _arrival(pods: list[Row]) -> int:
    return int(max(pod["arrival_ms"] for pod in pods))


def _job(index: int, pods: list[Row]) -> Job:
    requests = tuple(
        Request(Fraction(pod["gpu_numerator"], pod["gpu_denominator"]), pod["cpu_milli"], pod["memory_bytes"])
        for pod in pods
    )
    durations = tuple(pod["until_ms"] - pod["start_ms"] for pod in pods)
    return Job(
        index, requests, _arrival(pods), durations, pods[0]["queue"], pods[0]["user"], pods[0]["priority"]
    )
