"""Reads a workload from a file: Philly's format, openb's, Slurm's or our own. The columns tell which."""

import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import lru_cache, partial
from pathlib import Path

from streams.errors import InvalidInputError
from streams.kube.gpu.details import MIB
from streams.model.job import DEFAULT_QUEUE
from streams.simulator import sacct
from streams.simulator.cells import (
    MAX_GPUS,
    integer_parser,
    parse_instant,
    parse_length,
    parse_memory,
    parse_millicores,
    parse_number,
    parse_pods,
    parse_queue,
)
from streams.simulator.csv_input import CsvFile, Row
from streams.simulator.workload import Job, Request, Workload
from streams.timestamps import SECOND

GPUS_PER_POD = 8
# The years 2000 to 2049 as spreadsheets count days, mistaken for seconds.
_SERIAL_DATES = range(36_526 * SECOND, 54_789 * SECOND)

_read_priority = integer_parser(2**31 - 1, -(2**31))
_read_cards, _read_thousandths, _read_amount = integer_parser(64), integer_parser(1000), integer_parser(10**9)


_OURS = (
    "gpus", "submitted", "duration", "started", "ended", "name", "pods", "cpus", "memory", "models",
    "queue", "user", "priority", "time_limit",
)  # fmt: skip
_TIME_UNITS = {
    "ms": "ms",
    "milliseconds": "ms",
    "min": "m",
    "mins": "m",
    "minutes": "m",
    "h": "h",
    "hrs": "h",
    "hours": "h",
    "days": "d",
}
_MEMORY_UNITS = {"mb": "M", "mib": "Mi", "gb": "G", "gib": "Gi"}
_UNITS = {"duration": _TIME_UNITS, "time_limit": _TIME_UNITS, "memory": _MEMORY_UNITS}
_BARE = re.compile("[0-9.,eE+-]+")
_Format = tuple[tuple[str, ...], tuple[str, ...], Callable[[int, Row], Job]]
"""The required columns, the optional ones, and the reader of a row."""
_RENAME = ": name yours with --column THEIRS={}"


def read_trace(path: Path, renames: Mapping[str, str] | None = None) -> Workload:
    """Read a workload. `renames` gives our name for some of the file's columns."""
    known = {*_OURS, *sacct.COLUMNS, *(name for each in _PUBLIC for name in (*each[0], *each[1]))}
    if unknown := set((renames or {}).values()) - known:
        raise InvalidInputError(f"--column: {min(unknown)[:60]!r} is not one of {', '.join(_OURS)}")
    file = CsvFile(path, known, renames)
    is_sacct = "gpus" not in file.columns and sacct.is_sacct(file)
    workload = sacct.read_sacct(file) if is_sacct else _read_list(file)
    times = [job.submitted or 0 for job in workload.jobs]
    if all(time in _SERIAL_DATES for time in times) and any(time % SECOND for time in times):
        raise InvalidInputError(
            f"{path}: times such as {times[0] / SECOND} look like a spreadsheet's day numbers:"
            " write dates such as 2026-03-01 09:00:00, or seconds from 0"
        )
    return workload


def _read_list(file: CsvFile) -> Workload:
    ours: _Format = (_required(file), _OURS, partial(_generic, _units(file)))
    required, optional, read = max(
        [ours] if "gpus" in file.columns else [ours, *_PUBLIC],
        key=lambda each: len({*each[0], *each[1]}.intersection(file.columns)),
    )
    ignored = file.expect(required, optional, _RENAME)
    jobs = [read(index, row) for index, row in enumerate(file.rows())]
    notes = [f"These columns are ignored: {', '.join(ignored)[:400]}."] if ignored else []
    return Workload(jobs, notes)


def _required(file: CsvFile) -> tuple[str, ...]:
    """A list either has no times, for packing, or says when each job came and how long it ran."""
    if {"started", "ended"} <= set(file.columns):
        return ("gpus", "submitted")
    return ("gpus", "submitted", "duration") if {"submitted", "duration"} & set(file.columns) else ("gpus",)


def _units(file: CsvFile) -> dict[str, str]:
    """The unit of each renamed column whose own name gives one, as `runtime_minutes` does."""
    return {
        ours: _UNITS[ours][word]
        for theirs, ours in zip(file.given, file.columns, strict=True)
        for word in re.findall("[a-z]+", theirs)
        if word in _UNITS.get(ours, ())
    }


def _generic(units: Mapping[str, str], index: int, row: Row) -> Job:
    def amount(column: str, parse: Callable[[str], int]) -> int:
        if column in units and _BARE.fullmatch(row.text(column)):
            return row.read(column, lambda text: parse(f"{float(parse_number(text)):f}{units[column]}"))
        return row.read(column, parse)

    if row.is_total:
        raise InvalidInputError(f"{row.place}: it is a total and no job: remove it")
    request = Request(
        row.read("gpus", _gpus),
        row.optional("cpus", parse_millicores, 0),
        amount("memory", parse_memory) if row.has("memory") else 0,
        _models(row.text("models")),
    )
    requests = (request,) * row.read("pods", parse_pods) if row.has("pods") else _split(request)
    submitted = duration = wait = None
    if row.has("submitted") or row.has("duration"):
        submitted = row.read("submitted", parse_instant)
        started = row.optional("started", parse_instant, None)
        wait = None if started is None else max(0, started - submitted)
        if row.has("duration") or "ended" not in row:
            duration = amount("duration", parse_length)
        elif started is not None and row.has("ended"):
            duration = row.read("ended", parse_instant) - started
            if duration < 0:
                raise row.error("ended", "it is before started")
    return Job(
        index,
        requests,
        submitted,
        () if duration is None else (duration,) * len(requests),
        row.optional("queue", parse_queue, DEFAULT_QUEUE),
        row.text("user"),
        row.optional("priority", _read_priority, 0),
        amount("time_limit", parse_length) or None if row.has("time_limit") else None,
        wait,
    )


def _philly(index: int, row: Row) -> Job:
    requests = _split(Request(row.read("num_gpus", _gpus)))
    durations = (row.read("duration", parse_length),) * len(requests)
    queue = row.optional("cluster", parse_queue, DEFAULT_QUEUE)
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
    if gpus > MAX_GPUS or (gpus > 1 and gpus.denominator != 1):
        raise InvalidInputError(
            f"{text[:40]!r} is neither a part of one GPU nor a whole number up to {MAX_GPUS:,}"
        )
    return gpus


def _models(text: str) -> tuple[str, ...]:
    return tuple(sorted({name.strip() for name in text.split("|")} - {""}))


_PUBLIC: list[_Format] = [
    (("timestamp", "duration", "num_gpus"), ("gpu_time", "cluster"), _philly),
    (
        ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli"),
        ("name", "gpu_spec", "qos", "pod_phase", "creation_time", "deletion_time", "scheduled_time"),
        _openb,
    ),
]  # fmt: skip
