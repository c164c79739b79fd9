"""Reads the output of Slurm's `sacct` as a workload."""

import re
from collections import Counter
from fractions import Fraction
from functools import partial

from streams.errors import InvalidInputError
from streams.model.job import DEFAULT_QUEUE
from streams.model.queue import ROOT_QUEUE
from streams.simulator.cells import (
    MAX_GPUS,
    integer_parser,
    parse_instant,
    parse_length,
    parse_memory,
    parse_millicores,
    parse_pods,
)
from streams.simulator.csv_input import CsvFile, Row
from streams.simulator.workload import Job, Request, Workload
from streams.timestamps import MINUTE

_NEEDED = (("jobid", "jobidraw"), ("alloctres",), ("submit", "eligible"), ("elapsedraw", "elapsed", "end"))
COLUMNS = (
    *(name for names in _NEEDED for name in names),
    *("start", "reqtres", "timelimitraw", "timelimit", "nnodes", "queue", "account", "partition", "user"),
)
_NOT_GIVEN = frozenset(("", "unknown", "none", "unlimited", "partition_limit", "invalid"))
_GPU, _TYPED_GPU = "gres/gpu", "gres/gpu:"
_NEVER_STARTED = "never started, so they are left out"
_NO_GPUS = "had no GPUs, so they are left out"
_RUNNING = "were still running, and count as ending then"

_read_gpus, _read_minutes = integer_parser(MAX_GPUS), integer_parser(10**9)


def is_sacct(file: CsvFile) -> bool:
    """Whether the heading has Slurm's resources, or else is that of a plain `sacct`, which lacks them."""
    return bool({"alloctres", "reqtres", "allocgres", "alloccpus"}.intersection(file.columns))


def read_sacct(file: CsvFile) -> Workload:
    file.expect((), COLUMNS)
    for names in _NEEDED:
        if not set(names).intersection(file.columns):
            raise file.error(f"Slurm's column {' or '.join(names)} is missing: add it to `sacct --format`")
    jobs, counts = [], Counter[str]()
    last_job = None
    # Slurm quotes nothing, so a job's name may hold a lone quotation mark.
    for index, row in enumerate(file.rows(quoted=False)):
        name = row.text("jobidraw") or row.text("jobid")
        # A step's id has a dot, unless a spreadsheet has made 12 of 12.0. It has no user either.
        is_step = "." in name or (name == last_job and "user" in row and not row.has("user"))
        if is_step or name.lower().startswith("jobid"):
            continue
        last_job = name
        if not row.has("alloctres") or ("start" in row and not _has(row, "start")):
            counts[_NEVER_STARTED] += 1
        elif requests := row.read("alloctres", partial(_requests, row)):
            jobs.append(_job(index, row, requests))
            counts[_RUNNING] += "end" in row and not _has(row, "end")
        else:
            counts[_NO_GPUS] += 1
    if last_job is None:
        raise file.error("every JobID has a dot, so these are steps and no jobs")
    if not jobs:
        raise file.error("no job ran with gres/gpu in its AllocTRES: is that in AccountingStorageTRES?")
    return Workload(jobs, [f"{count:,} job(s) {what}." for what, count in counts.items() if count])


def _has(row: Row, column: str) -> bool:
    return row.text(column).lower() not in _NOT_GIVEN


def _job(index: int, row: Row, requests: tuple[Request, ...]) -> Job:
    # Before it is eligible, a job is held or waits for another.
    submitted = row.read("eligible" if _has(row, "eligible") else "submit", parse_instant)
    if elapsed := next((name for name in ("elapsedraw", "elapsed") if name in row), None):
        duration = row.read(elapsed, parse_length)
    elif not _has(row, "end"):
        raise row.error("end", "the job has not ended: add ElapsedRaw to `sacct --format`")
    elif (duration := row.read("end", parse_instant) - row.read("start", parse_instant)) < 0:
        raise row.error("end", "it is before start")
    limit = None
    if _has(row, "timelimitraw"):
        limit = row.read("timelimitraw", _read_minutes) * MINUTE
    elif _has(row, "timelimit"):
        limit = row.read("timelimit", parse_length)
    queue = row.text("queue") or row.text("account") or row.text("partition") or DEFAULT_QUEUE
    return Job(
        index,
        requests,
        submitted,
        (duration,) * len(requests),
        # Slurm runs jobs in the account at the top of its tree, and slotstream does not.
        DEFAULT_QUEUE if queue == ROOT_QUEUE else queue,
        row.text("user"),
        time_limit=limit or None,
        recorded_wait=max(0, row.read("start", parse_instant) - submitted) if "start" in row else None,
    )


def _requests(row: Row, text: str) -> tuple[Request, ...]:
    """Share a job's totals among its nodes, as evenly as whole GPUs allow."""
    totals = _resources(text)
    typed = [amount for name, amount in totals.items() if name.startswith(_TYPED_GPU)]
    gpus = sum(map(_read_gpus, [totals[_GPU]] if _GPU in totals else typed))
    if not gpus:
        return ()
    pods = parse_pods(totals.get("node") or row.text("nnodes") or "1")
    cpu = parse_millicores(totals.get("cpu", "0"))
    memory = re.fullmatch(r"([0-9.]+)([KMGT]?)", totals.get("mem", "0").upper())
    if memory is None:
        raise InvalidInputError(f"mem={totals['mem'][:40]} is not an amount such as 64G")
    size = parse_memory(f"{memory[1]}{memory[2] or 'M'}i")
    # AllocTRES names the model that the job happened to get. Only ReqTRES tells that it needed one.
    asked = row.read("reqtres", _resources) if row.has("reqtres") else {}
    models = tuple(sorted(name.removeprefix(_TYPED_GPU) for name in asked if name.startswith(_TYPED_GPU)))
    each, more = divmod(gpus, pods)
    return tuple(
        Request(Fraction(each + (pod < more)), cpu // pods, size // pods, models) for pod in range(pods)
    )


def _resources(text: str) -> dict[str, str]:
    if text.endswith("+"):
        raise InvalidInputError("sacct has cut it short: give it --parsable2")
    pairs = [item.strip().lower().partition("=") for item in text.split(",")]
    if not all(amount for _, _, amount in pairs):
        raise InvalidInputError(f"{text[:60]!r} is not a list such as cpu=8,gres/gpu=1,mem=64G")
    return {name: amount for name, _, amount in pairs}
