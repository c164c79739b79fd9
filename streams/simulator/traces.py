"""Reads a workload from a file: Philly's format, openb's, or our own. The columns tell which."""

from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from pathlib import Path

from streams.errors import InvalidInputError
from streams.kube.gpu.details import MIB
from streams.model.job import DEFAULT_QUEUE
from streams.model.queue import ROOT_QUEUE
from streams.simulator.csv_input import Row, Sheet, instant, length, memory_bytes, millicores, number, whole
from streams.simulator.workload import Job, Request, Workload
from streams.timestamps import SECOND

GPUS_PER_POD = 8
_MOST_GPUS = 65_536
_MOST_PODS = 8192
# The years 2000 to 2049 as spreadsheets count days, mistaken for seconds.
_SERIAL_DATES = range(36_526 * SECOND, 54_789 * SECOND)

_read_pods, _read_priority = whole(_MOST_PODS, 1), whole(2**31 - 1, -(2**31))
_read_cards, _read_thousandths, _read_amount = whole(64), whole(1000), whole(10**9)


def read_trace(path: Path) -> Workload:
    sheet = Sheet(path)
    required, optional, read = max(
        _FORMATS, key=lambda each: len({*each[0], *each[1]}.intersection(sheet.columns))
    )
    sheet.expect(required, optional)
    jobs = [read(index, row) for index, row in enumerate(sheet.rows())]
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
        row.optional("cpus", millicores, 0),
        row.optional("memory", memory_bytes, 0),
        _models(row.text("models")),
    )
    requests = (request,) * row.read("pods", _read_pods) if row.has("pods") else _split(request)
    timed = row.has("submitted") or row.has("duration")
    limit = row.optional("time_limit", length, 0) or None
    if timed and limit and row.read("duration", length) > limit:
        raise row.fault("time_limit", "it is shorter than the duration")
    return Job(
        index,
        requests,
        row.read("submitted", instant) if timed else None,
        (row.read("duration", length),) * len(requests) if timed else (),
        row.optional("queue", _queue, DEFAULT_QUEUE),
        row.text("user"),
        row.optional("priority", _read_priority, 0),
        limit,
    )


def _philly(index: int, row: Row) -> Job:
    requests = _split(Request(row.read("num_gpus", _gpus)))
    durations = (row.read("duration", length),) * len(requests)
    queue = row.optional("cluster", _queue, DEFAULT_QUEUE)
    return Job(index, requests, row.read("timestamp", instant), durations, queue)


def _openb(index: int, row: Row) -> Job:
    cards, thousandths = row.read("num_gpu", _read_cards), row.read("gpu_milli", _read_thousandths)
    if cards and (not thousandths or (cards > 1 and thousandths < 1000)):
        raise row.fault("gpu_milli", "it must be 1000 for several GPUs, and above 0 for one")
    request = Request(
        Fraction(cards * thousandths, 1000),
        row.read("cpu_milli", _read_amount),
        row.read("memory_mib", _read_amount) * MIB,
        _models(row.text("gpu_spec")),
    )
    if not row.has("scheduled_time"):
        return Job(index, (request,), row.optional("creation_time", instant, None))
    duration = row.read("deletion_time", instant) - row.read("scheduled_time", instant)
    if duration < 0:
        raise row.fault("deletion_time", "it is before scheduled_time")
    return Job(index, (request,), row.read("creation_time", instant), (duration,))


@lru_cache(maxsize=1024)
def _split(total: Request) -> tuple[Request, ...]:
    """Pods of 8 GPUs and one for the rest, with CPU and memory in proportion."""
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
    gpus = number(text)
    if gpus > _MOST_GPUS or (gpus > 1 and gpus.denominator != 1):
        raise InvalidInputError(
            f"{text[:40]!r} is neither a part of one GPU nor a whole number up to {_MOST_GPUS:,}"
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
