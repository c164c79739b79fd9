"""Reads a workload from a file: Philly's format, openb's, or our own. The columns tell which."""

from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from pathlib import Path

from streams.errors import InvalidInputError
from streams.kube.gpu.details import MIB
from streams.model.job import DEFAULT_QUEUE
from streams.model.queue import ROOT_QUEUE
from streams.simulator.csv_input import (
    CsvFile,
    Row,
    integer_parser,
    parse_instant,
    parse_length,
    parse_memory,
    parse_millicores,
    parse_number,
)
from streams.simulator.workload import Job, Request, Workload
from streams.timestamps import SECOND

GPUS_PER_POD = 8
_MAX_GPUS = 65_536
_MAX_PODS = 8192
# The years 2000 to 2049 as spreadsheets count days, mistaken for seconds.
_SERIAL_DATES = range(36_526 * SECOND, 54_789 * SECOND)

_read_pods, _read_priority = integer_parser(_MAX_PODS, 1), integer_parser(2**31 - 1, -(2**31))
_read_cards, _read_thousandths, _read_amount = integer_parser(64), integer_parser(1000), integer_parser(10**9)


def read_trace(path: Path) -> Workload:
    file = CsvFile(path)
    required, optional, read = max(
        _FORMATS, key=lambda each: len({*each[0], *each[1]}.intersection(file.columns))
    )
    file.expect(required, optional)
    jobs = [read(index, row) for index, row in enumerate(file.rows())]
    times = [job.submitted or 0 for job in jobs]
    if all(time in _SERIAL_DATES for time in times) and any(time % SECOND for time in times):
        raise InvalidInputError(
            f"{path}: times such as {times[0] / SECOND} (row 0) look like a spreadsheet's day numbers:"
            " write dates such as 2026-03-01 09:00:00, or seconds from 0"
        )
    return Workload(jobs)


def _generic(index: int, row: Row) -> Job:
    request = Request(
        row.read("gpus", _gpus),
        row.optional("cpus", parse_millicores, 0),
        row.optional("memory", parse_memory, 0),
        _models(row.text("models")),
    )
    requests = (request,) * row.read("pods", _read_pods) if row.has("pods") else _split(request)
    timed = row.has("submitted") or row.has("duration")
    limit = row.optional("time_limit", parse_length, 0) or None
    if timed and limit and row.read("duration", parse_length) > limit:
        raise row.error("time_limit", "it is shorter than the duration")
    return Job(
        index,
        requests,
        row.read("submitted", parse_instant) if timed else None,
        (row.read("duration", parse_length),) * len(requests) if timed else (),
        row.optional("queue", _queue, DEFAULT_QUEUE),
        row.text("user"),
        row.optional("priority", _read_priority, 0),
        limit,
    )


def _philly(index: int, row: Row) -> Job:
    requests = _split(Request(row.read("num_gpus", _gpus)))
    durations = (row.read("duration", parse_length),) * len(requests)
    queue = row.optional("cluster", _queue, DEFAULT_QUEUE)
    return Job(index, requests, row.read("timestamp", parse_instant), durations, queue)


def _openb(index: int, row: Row) -> Job:
    cards, thousandths = row.read("num_gpu", _read_cards), row.read("gpu_milli", _read_thousandths)
    if cards and (not thousandths or (cards > 1 and thousandths < 1000)):
        raise row.error("gpu_milli", "it must be 1000 for several GPUs, and above 0 for one")
    request = Request(
        Fraction(cards * thousandths, 1000),
        row.read("cpu_milli", _read_amount),
        row.read("memory_mib", _read_amount) * MIB,
        _models(row.text("gpu_spec")),
    )
    if not row.has("scheduled_time"):
        return Job(index, (request,), row.optional("creation_time", parse_instant, None))
    duration = row.read("deletion_time", parse_instant) - row.read("scheduled_time", parse_instant)
    if duration < 0:
        raise row.error("deletion_time", "it is before scheduled_time")
    return Job(index, (request,), row.read("creation_time", parse_instant), (duration,))


@lru_cache(maxsize=1024)
def _split(total: Request) -> tuple[Request, ...]:
    """Split a request into pods of 8 GPUs and one for the rest, with CPU and memory in proportion."""
    if total.gpus <= GPUS_PER_POD:
        return (total,)
    full, rest = divmod(total.gpus, GPUS_PER_POD)
    return tuple(
        Request(
            gpus, total.cpu_milli * gpus // total.gpus, total.memory_bytes * gpus // total.gpus, total.models
        )
        for gpus in filter(None, [Fraction(GPUS_PER_POD)] * full + [rest])
    )


def _gpus(text: str) -> Fraction:
    gpus = parse_number(text)
    if gpus > _MAX_GPUS or (gpus > 1 and gpus.denominator != 1):
        raise InvalidInputError(
            f"{text[:40]!r} is neither a part of one GPU nor a whole number up to {_MAX_GPUS:,}"
        )
    return gpus


def _queue(text: str) -> str:
    if text == ROOT_QUEUE:
        raise InvalidInputError(
            f"{ROOT_QUEUE!r} is the top of the tree of queues and runs no jobs: rename it"
        )
    return text


def _models(text: str) -> tuple[str, ...]:
    return tuple(sorted({name.strip() for name in text.split("|")} - {""}))


_FORMATS: list[tuple[tuple[str, ...], tuple[str, ...], Callable[[int, Row], Job]]] = [
    (
        ("gpus",),
        ("submitted", "duration", "name", "pods", "cpus", "memory", "models",
         "queue", "user", "priority", "time_limit"),
        _generic,
    ),
    (("timestamp", "duration", "num_gpus"), ("gpu_time", "cluster"), _philly),
    (
        ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli"),
        ("name", "gpu_spec", "qos", "pod_phase", "creation_time", "deletion_time", "scheduled_time"),
        _openb,
    ),
]  # fmt: skip
