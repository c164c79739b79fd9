"""Slurm's accounting output. The samples are written from sacct's manual."""

import csv
import io

import pytest

from streams.errors import InvalidInputError
from streams.simulator.traces import read_trace
from streams.simulator.workload import Job, Request
from streams.timestamps import HOUR, MINUTE, parse_time

SACCT = """\
JobID|JobName|User|Account|Submit|Eligible|Start|End|ElapsedRaw|TimelimitRaw|NNodes|AllocTRES|ReqTRES|State
11|"big|dana|vision|2026-03-01T08:00:00|2026-03-01T09:00:00|2026-03-01T09:30:00|2026-03-01T11:30:10|7210|120|2|\
billing=64,cpu=64,gres/gpu:h200=16,gres/gpu=16,gres/gpumem=9G,mem=512G,node=2|gres/gpu:h200=16|TIMEOUT
11.batch|batch||vision|2026-03-01T09:30:00|2026-03-01T09:30:00|2026-03-01T09:30:00|2026-03-01T11:30:10|7210||1|\
cpu=32,gres/gpu=8,mem=256G,node=1||CANCELLED
12|held|emeka|vision|2026-03-01T09:00:00|Unknown|None|2026-03-01T09:10:00|0|60|1||gres/gpu=1|CANCELLED by 1234
13_2|odd|farah|root|2026-03-01T09:00:00|Unknown|2026-03-01T09:00:00|Unknown|3600|UNLIMITED|2|\
cpu=2,gres/gpu:a100=2,gres/gpu:t4=1,mem=1.50T,node=2|gres/gpu=3|RUNNING
14|sum|farah|speech|2026-03-01T09:00:00|2026-03-01T09:00:00|2026-03-01T09:00:00|2026-03-01T09:01:00|60|5|1|\
cpu=2,mem=500M,node=1|cpu=2|COMPLETED
"""
CELLS = [line.split("|") for line in SACCT.splitlines()]


def in_columns(rows):
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "".join(" ".join(map(str.rjust, row, widths)) + " \n" for row in rows)


def through_a_spreadsheet(rows):
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(text, **renames):
        (tmp_path / "sacct.txt").write_text(text)
        return read_trace(tmp_path / "sacct.txt", renames)

    return read


@pytest.mark.parametrize(
    "text",
    [
        SACCT,
        SACCT.replace("\n", "|\n"),
        "$ sacct -P\n" + SACCT,
        in_columns(CELLS),
        through_a_spreadsheet(CELLS),
    ],
    ids=["parsable2", "parsable", "pasted", "columns", "csv"],
)
def test_jobs_are_read_without_their_steps(read, text):
    nine = parse_time("2026-03-01T09:00:00Z")
    even = (Request(8, 32_000, 256 * 2**30, ("h200",)),) * 2
    uneven = (Request(2, 1000, 768 * 2**30), Request(1, 1000, 768 * 2**30))

    workload = read(text)

    assert workload.jobs == [
        Job(
            0, even, nine, (7_210_000,) * 2, "vision", "dana", time_limit=2 * HOUR, recorded_wait=30 * MINUTE
        ),
        Job(3, uneven, nine, (HOUR,) * 2, "default", "farah", recorded_wait=0),
    ]
    assert sorted(note.split(",")[0] for note in workload.notes) == [
        "1 job(s) had no GPUs",
        "1 job(s) never started",
        "1 job(s) were still running",
    ]


def test_a_step_whose_id_has_lost_its_dot_is_still_a_step(read):
    assert read(SACCT.replace("11.batch", "11")) == read(SACCT)


def test_clock_times_and_a_chosen_queue(read):
    text = "JobID|Account|Partition|Submit|Elapsed|Timelimit|AllocTRES\n1|a|gpu|0|1-02:00:00|2-00:00:00|gres/gpu=1\n"

    (job,) = read(text, partition="queue").jobs

    assert (job.queue, job.durations, job.time_limit) == ("gpu", (26 * HOUR,), 48 * HOUR)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("JobID|JobName|Partition|Account|AllocCPUS|State\n1|a|b|c|1|FAILED", "column alloctres is missing"),
        ("JobID|Submit|Elapsed|AllocTRES\n1|0|00:01:00|billing=6+", "cut it short"),
        ("JobID|Submit|Elapsed|AllocTRES\n1|46082.375|00:01:00|gres/gpu=1", "a spreadsheet's day numbers"),
        ("JobID|Submit|Elapsed|AllocTRES\n1.0|0|00:01:00|gres/gpu=1", "these are steps"),
        ("JobID|Submit|Elapsed|AllocTRES\n1|0|00:01:00|cpu=1", "AccountingStorageTRES"),
        ("JobID|JobName|Submit|Elapsed|AllocTRES\n1|a|b|0|00:01:00|gres/gpu=1", "line 2 .* 6 cells for 5"),
    ],
)
def test_an_export_that_cannot_be_used_names_its_remedy(read, text, message):
    with pytest.raises(InvalidInputError, match=message):
        read(text)
