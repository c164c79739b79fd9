import csv
import io
import json

import pytest

from streams.errors import InvalidInputError
from streams.reports import ResourceAllocationAggregationPeriod as Period
from streams.reports import ResourceAllocationAggregationType as Breakdown
from streams.reports import aggregated_entries, aggregated_export, raw_export
from tests.support.warehouse import allocation, keep_versions_apart, mark, worked_example

WINDOW = ("2024-01-31T23:00:00Z", "2024-02-01T01:00:00Z")


@pytest.fixture
def example(warehouse):
    keep_versions_apart(warehouse)
    for record in [*worked_example(), mark("2024-02-03T12:00")]:
        warehouse.store([record])


def test_worked_example_by_day_and_month(run, warehouse, example):
    assert run("resources", "aggregated", "2024-01-01", "2024-12-31").splitlines() == [
        "aggregation_type,aggregation_key,date,seconds",
        "experiment_label,nlp,2024-01-31,28800.000000",
        "experiment_label,prod,2024-01-31,28800.000000",
        "username,alice,2024-01-31,28800.000000",
        "username,bob,2024-01-31,1800.000000",
        "resource_pool,a100,2024-01-31,28800.000000",
        "resource_pool,t4,2024-01-31,1800.000000",
        "total,total,2024-01-31,30600.000000",
        "experiment_label,nlp,2024-02-01,115200.000000",
        "experiment_label,prod,2024-02-01,28800.000000",
        "username,alice,2024-02-01,115200.000000",
        "resource_pool,a100,2024-02-01,115200.000000",
        "total,total,2024-02-01,115200.000000",
        "experiment_label,nlp,2024-02-02,43200.000000",
        "username,alice,2024-02-02,43200.000000",
        "resource_pool,a100,2024-02-02,43200.000000",
        "total,total,2024-02-02,43200.000000",
        "total,total,2024-02-03,0.000000",
    ]
    assert json.loads(run("res", "agg", "2024-02", "2024-02", "--monthly", "--json")) == {
        "resourceEntries": [
            {
                "periodStart": "2024-02",
                "period": "RESOURCE_ALLOCATION_AGGREGATION_PERIOD_MONTHLY",
                "seconds": 158400,
                "byUsername": {"alice": 158400},
                "byExperimentLabel": {"nlp": 158400, "prod": 28800},
                "byResourcePool": {"a100": 158400},
            }
        ]
    }
    [january] = aggregated_entries(warehouse, "2024-01", "2024-01", Period.MONTHLY)
    assert january.breakdown(Breakdown.USER) == {"alice": 28800, "bob": 1800}
    assert january.breakdown(Breakdown(1)) == {"total": 30600}
    assert aggregated_entries(warehouse, "2024-01", "2024-01", Period.MONTHLY, "other") == []


def test_worked_example_raw(run, example):
    header, line = run("resources", "raw", *WINDOW).splitlines()
    number, rest = line.split(",", 1)
    assert header == "experiment_id,kind,username,labels,slots,start_time,end_time,seconds"
    assert rest == 'PyTorchJob,alice,"nlp,prod",4,2024-01-31T22:00:00Z,2024-02-01T02:00:00Z,7200.000000'
    [entry] = json.loads(run("resources", "raw", *WINDOW, "--json"))["resourceEntries"]
    assert (entry["experimentId"], entry["seconds"], entry["slots"]) == (int(number), 7200, 4)
    assert 0 < entry["experimentId"] < 2**31 and 0 < entry["userId"] < 2**31
    assert run("resources", "allocations", *WINDOW).splitlines()[1] == (
        f"A.0,TRIAL,alice,ml,{number},4,2024-01-31T22:00:00Z,2024-02-01T02:00:00Z,0.0,8.000000,a100"
    )
    later = run("resources", "alloc", "2024-02-01T02:00:00Z", "2024-03-01T00:00:00Z").splitlines()
    assert [line.split(",")[0] for line in later[1:]] == ["C.0"]
    assert json.loads(run("resources", "raw", WINDOW[0], WINDOW[0], "--json")) == {"resourceEntries": []}


def test_worked_example_through_usage_and_sql(run, usage, example):
    by_day = {"2024-01-31": 30600, "2024-02-01": 115200, "2024-02-02": 43200}
    assert usage("--period=daily", "--by=total") == {(day, "total"): s / 3600 for day, s in by_day.items()}
    assert usage("--by=label", "--range=2024-02") == {"nlp": 44, "prod": 8}
    rows = run("sql", "SELECT day, sum(gpu_hours) * 3600 AS s FROM daily_usage GROUP BY day;", "-o", "json")
    assert {row["day"]: row["s"] for row in json.loads(rows)} == by_day


def test_open_allocations_count_up_to_the_mark_and_later_ones_nothing(run, warehouse):
    warehouse.store([*worked_example()[:3], allocation("D", "2024-02-01T19:00"), mark("2024-02-01T18:00")])
    text = run("resources", "allocations", "2024-02-01T00:00:00Z", "2024-02-02T00:00:00Z")
    rows = [
        (row["allocation_id"], row["end_time"], row["slot_hours"])
        for row in csv.DictReader(io.StringIO(text))
    ]
    assert rows[1:] == [("C.0", "", "12.000000"), ("D.0", "", "0.0")]
    [today] = aggregated_entries(warehouse, "2024-02-01", "2024-02-01", Period.DAILY)
    assert today.seconds == (8 + 12) * 3600


def test_equal_rows_all_count_and_large_totals_stay_exact(run, warehouse):
    twins = [allocation(f"p{n}", "2024-01-01", "2024-02-01", job="gang") for n in range(1000)]
    warehouse.store([*twins, allocation("short", "2024-01-01", "2024-01-01T00:01:40")])
    body = run("resources", "raw", "2024-01-01T00:00:00Z", "2025-01-01T00:00:00Z", "--json")
    assert sum(entry["seconds"] for entry in json.loads(body)["resourceEntries"]) == 2_678_400_100
    assert aggregated_entries(warehouse, "2024-01", "2024-01", Period.MONTHLY)[0].seconds == 2_678_400_100


def test_wrong_arguments_are_refused_before_any_output(warehouse):
    for start, end, period, cause in [
        (None, "2024-01-01", "1", "start date is missing"),
        ("2024-01-01", "2024-01-01", None, "period must be"),
        ("2024-01-01", "2024-01-01", "RESOURCE_ALLOCATION_AGGREGATION_PERIOD_UNSPECIFIED", "period must be"),
        ("2024-01-01", "2024-01-31", "2", "not of the form YYYY-MM"),
        ("2024-01-02", "2024-01-01", "daily", "reversed"),
        ("2024-02-30", "2024-03-01", "daily", "not a date"),
    ]:
        with pytest.raises(InvalidInputError, match=cause):
            aggregated_export(warehouse, start, end, period, None)
    for after, before, cause in [(*WINDOW[::-1], "reversed"), (WINDOW[0], "", "missing"), ("x", "y", "RFC")]:
        with pytest.raises(InvalidInputError, match=cause):
            raw_export(warehouse, after, before, None)
