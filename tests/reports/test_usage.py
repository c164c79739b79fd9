import csv
import io
import json
import time

import pytest
import yaml
from click.testing import CliRunner

from streams.cli import slotstream
from streams.errors import InvalidInputError
from streams.messages.events import Started, Submitted
from streams.messages.records import Gap
from streams.timestamps import DAY, HOUR
from tests.support.warehouse import allocation, allow_merges, at, job_event, keep_versions_apart, mark


def test_an_end_before_the_start_counts_nothing(usage, warehouse):
    """https://github.com/determined-ai/determined/pull/6878"""
    warehouse.store(
        [
            allocation("a", "2026-03-01T10:00:05", "2026-03-01T10:00:00", 2),
            allocation("b", "2026-03-01T10:00", "2026-03-01T13:00"),
        ]
    )
    assert usage("--by=job", "--period=daily") == {("2026-03-01", "ml/b"): 3}
    hours = warehouse.query("SELECT gpu_hours FROM allocations ORDER BY uid")
    assert hours == [{"gpu_hours": 0}, {"gpu_hours": 3}]


def test_weeks_are_clipped_to_the_range(run, warehouse):
    """https://github.com/kubecost/kubecost/issues/2412"""
    warehouse.store([allocation("a", "2026-03-20", "2026-05-20")])
    weeks = json.loads(run("usage", "--from=2026-04-01", "--to=2026-04-30", "--period=weekly", "-o", "json"))
    assert [week["gpuHours"] for week in weeks] == [120, 168, 168, 168, 96]
    assert (weeks[0]["period"], weeks[0]["start"]) == ("2026-W14", "2026-04-01T00:00:00Z")
    assert weeks[-1]["end"] == "2026-05-01T00:00:00Z"


def test_a_redelivered_row_counts_once_before_and_after_merges(usage, warehouse):
    """https://github.com/ClickHouse/ClickHouse/issues/48229"""
    keep_versions_apart(warehouse)
    for _ in range(2):
        warehouse.store([allocation("a", "2026-03-01T10:00", "2026-03-01T13:00", 2)])
    for stored in 2, 1:
        assert len(warehouse.query("SELECT uid FROM ledger_allocations")) == stored
        assert usage() == {"alice": 6}
        assert warehouse.query("SELECT sum(gpu_hours) AS hours FROM daily_usage") == [{"hours": 6}]
        allow_merges(warehouse)
        warehouse.execute("OPTIMIZE TABLE ledger_allocations FINAL")


def test_a_corrected_start_moves_hours_to_another_month(usage, warehouse):
    """https://github.com/ClickHouse/ClickHouse/issues/90836"""
    keep_versions_apart(warehouse)
    created = at("2026-06-01T00:10")
    warehouse.store([allocation("a", created), mark("2026-07-20")])
    warehouse.store([allocation("a", "2026-05-31T23:30", "2026-06-01T01:30", created=created)])
    assert usage("--period=monthly") == {("2026-05", "alice"): 0.5, ("2026-06", "alice"): 1.5}
    assert usage("--range=2026-05") == {"alice": 0.5}
    assert usage("--range=2026-06") == {"alice": 1.5}
    assert usage("--range=2026-07") == {}
    assert warehouse.query("SELECT uid FROM allocations WHERE open AND start_at >= '2026-06-01'") == []


def test_choosing_the_unlabelled_does_not_choose_everything(usage, warehouse):
    """https://github.com/grafana/clickhouse-datasource/issues/947"""
    day = ("2026-03-01T00:00", "2026-03-01T01:00")
    warehouse.store(
        [allocation("a", *day, 10, labels=["team=vision"]), allocation("b", *day, 3, labels=["teams=x"])]
    )
    assert usage("--by=label:team") == {"vision": 10, "(none)": 3}
    assert usage("--filter=label:team=(none)") == usage("--filter=label:team=") == {"alice": 3}
    assert usage("--filter=label=team=vision") == {"alice": 10}
    assert usage("--filter=label:team=vision", "--filter=label:team=") == usage() == {"alice": 13}


def test_days_and_hours_follow_the_zone_through_clock_changes(usage, warehouse):
    warehouse.store([allocation("a", "2026-01-01", "2027-01-01")])
    berlin = ("--tz=Europe/Berlin", "--by=total")
    assert usage(*berlin, "--range=2026-03-29") == {"total": 23}
    assert usage(*berlin, "--range=2026-10", "--period=daily")["2026-10-25", "total"] == 25
    hours = usage(*berlin, "--range=2026-10-25", "--period=hourly")
    assert [period for period, _ in hours][2:4] == ["2026-10-25T02:00:00+02:00", "2026-10-25T02:00:00+01:00"]
    assert len(usage("--tz=Asia/Kolkata", "--period=hourly")) == 8761
    assert (
        usage("--from=0001-01-01", "--to=9999-12-31", "--period=daily", "--by=total")["2026-12-31", "total"]
        == 24
    )


def test_several_keys_filters_and_clusters(run, usage, warehouse):
    hour = ("2026-03-01T00:00", "2026-03-01T01:00")
    warehouse.store(
        [
            allocation("a", *hour, 1, gpu_denominator=7, cpu_milli=1500, memory_bytes=2**31, model="A100"),
            allocation("b", *hour, 2, user="bob", outcome="preempted"),
            allocation("c", *hour, 4, cluster="other", estimated=True),
        ]
    )
    assert usage("--by=user,model", "--by=cluster") == pytest.approx(
        {"alice / (none) / other": 4, "bob / (none) / test": 2, "alice / A100 / test": 1 / 7}, rel=1e-15
    )
    assert usage("--cluster=test", "--filter=user=bob", "--filter=pool=default") == {"bob": 2}
    [row] = yaml.safe_load(run("usage", "--by=total,pool", "-o", "yaml"))
    figures = ("pool", "cpuHours", "memoryGibHours", "estimatedGpuHours", "preemptedGpuHours", "cost")
    assert [row[figure] for figure in figures] == ["default", 1.5, 2, 4, 2, None]


def test_relative_ranges_end_now(usage, warehouse):
    now = time.time_ns() // 10**6
    warehouse.store(
        [allocation("new", now - 3 * HOUR, now - HOUR), allocation("old", now - 9 * DAY, now - 8 * DAY)]
    )
    assert usage("--range=7d") == usage("--from=12h") == {"alice": 2}
    assert usage("--from=lastmonth", "--to=today") == {"alice": 26}


def test_the_table_has_bars_a_true_total_and_the_gaps(warehouse, data_folder):
    hour = ("2026-03-01T00:00", "2026-03-01T01:00")
    gap = Gap(cluster="test", start=at("2026-03-01T00:20"), end=at("2026-03-01T00:30"))
    warehouse.store(
        [allocation("a", *hour, 4, labels=["x", "y"]), allocation("b", *hour, estimated=True), gap]
    )
    result = CliRunner().invoke(slotstream, ["usage", "--by=label", f"--data={data_folder}"])
    assert result.stdout.splitlines() == [
        "LABEL   GPU-HOURS  ESTIMATED",
        "x            4.00       0.00  " + "█" * 20,
        "y            4.00       0.00  " + "█" * 20,
        "(none)       1.00       1.00  " + "█" * 5,
        "TOTAL        5.00       1.00",
    ]
    assert "not watched from 2026-03-01T00:20:00Z to 2026-03-01T00:30:00Z" in result.stderr


def test_waits_fall_in_the_period_in_which_the_job_started(run, warehouse, billing):
    start = at("2026-03-02")
    events = [job_event(Started, f"j{n}", start, submitted=start - n * 60_000) for n in range(1, 21)]
    events += [job_event(Started, "b", "2026-03-03", queue="batch"), job_event(Submitted, "waiting", start)]
    warehouse.store(events=events + events)
    first, second = json.loads(run("usage", "--waits", "--period=daily", "-o", "json"))
    figures = ("period", "key", "jobs", "meanWaitSeconds", "p50WaitSeconds", "p95WaitSeconds")
    assert [first[name] for name in figures] == ["2026-03-02", "default", 20, 630, 600, 1140]
    assert [second[name] for name in figures] == ["2026-03-03", "batch", 1, 0, 0, 0]
    table = run("usage", "--waits", "--by=team", billing(teams=[{"name": "t", "users": ["alice"]}]))
    assert table.splitlines()[1].split()[:3] == ["t", "21", "600.00"]


HOSTILE = [
    "o'brien\\",
    '"a", b',
    "=1+1",
    "<b>[red]x[/]",
    "%(x)s {x:String} %s",
    "a\nb\rc\td",
    "\x1b[2J",
    "中文",
    "\\N",
]


def test_names_stay_text(run, usage, warehouse):
    hour = ("2026-03-01T00:00", "2026-03-01T01:00")
    warehouse.store(
        allocation(f"p{n}", *hour, user=name, labels=[f"{name}=v"]) for n, name in enumerate(HOSTILE)
    )
    assert usage() == dict.fromkeys(HOSTILE, 1)
    assert usage(*(f"--filter=user={name}" for name in HOSTILE[1:])) == dict.fromkeys(HOSTILE[1:], 1)
    assert usage("--by", f"label:{HOSTILE[0]}") == {"v": 1, "(none)": len(HOSTILE) - 1}
    table = run("usage")
    assert "\x1b" not in table and "[red]x[/]" in table and len(table.splitlines()) == len(HOSTILE) + 2
    in_csv = {f"'{name}" if name == "=1+1" else name for name in HOSTILE}
    assert {
        row["key"] for row in csv.DictReader(io.StringIO(run("usage", "-o", "csv"), newline=""))
    } == in_csv
    raw = list(csv.DictReader(io.StringIO(run("resources", "raw", *(f"{t}Z" for t in hour)), newline="")))
    assert {row["username"] for row in raw} == in_csv
    assert [row["labels"] for row in raw[:2]] == ["o'brien\\\\=v", '"a"\\, b=v']


def test_wrong_queries_name_the_cause(run, warehouse):
    warehouse.store([allocation("a", "2020-01-01", "2026-01-01")])
    for arguments, cause in [
        (["--from=2026-13-01"], "not a date"),
        (["--from=2026-03-01T10:00"], "RFC 3339"),
        (["--from=2026-03-02", "--to=2026-03-01"], "reversed"),
        (["--range=7d", "--to=today"], "not both"),
        (["--tz=Mars/Olympus"], "not a time zone"),
        (["--tz=../x"], "not a time zone"),
        (["--tz=Europe"], "not a time zone"),
        (["--by=users"], "unknown key 'users'"),
        (["--by=label:"], "unknown key"),
        (["--capacity", "--by=user"], "unknown key 'user'"),
        (["--filter=alice"], "KEY=VALUE"),
        (["--filter=user=\udcff"], "not valid text"),
        (["--period=hourly"], "more than 10,000 hourly periods"),
    ]:
        with pytest.raises(InvalidInputError, match=cause):
            run("usage", *arguments)


def test_an_empty_history_gives_empty_reports(run):
    for report in "--share-idle", "--capacity", "--waits":
        assert run("usage", report, "-o", "json") == "[]\n"
    assert run("usage", "-o", "csv").startswith("period,key,gpuHours,")
    assert run("usage") == ""
