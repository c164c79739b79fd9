import csv
import json

import jsonschema
import msgspec
import openapi_spec_validator
import pytest

from streams.api.routes.history import ENDPOINTS
from streams.messages.records import PolicyChange
from streams.settings import Settings
from tests.support.job_history import Job, on, pytorch, queue_state
from tests.support.servers.http import running_server
from tests.support.warehouse import allocation, mark, node_change, store_billing

DAILY, MONTHLY = (f"RESOURCE_ALLOCATION_AGGREGATION_PERIOD_{name}" for name in ("DAILY", "MONTHLY"))
DAYS = {"start_date": "2024-01-31", "end_date": "2024-02-02", "period": DAILY}
WINDOW = {"timestamp_after": "2024-01-31T23:00:00Z", "timestamp_before": "2024-02-01T01:00:00Z"}
A = allocation("A", "2024-01-31T22:00", "2024-02-01T02:00", 4, labels=["nlp", "prod"], pool="a100")
B = allocation("B", "2024-01-31T10:00", "2024-01-31T10:30", 1, user="bob", pool="t4")
C = allocation("C", "2024-02-01T12:00", "2024-02-02T06:00", 2, labels=["nlp"], pool="a100")


@pytest.fixture
def server(warehouse):
    # The prices that a server starts with give way to those applied later.
    outdated = msgspec.convert({"billing": {"prices": [{"gpuHour": 9}]}}, Settings)
    with running_server(warehouse, outdated) as running:
        store_billing(warehouse, {"prices": [{"gpuHour": 2}]})
        yield running


def rows(text):
    return list(csv.DictReader(text.splitlines()))


def test_aggregates_have_their_true_values(warehouse, server):
    warehouse.store([A, B, C, mark("2024-02-02T12:00")])

    def sums(query):
        entries = server.get("/api/v1/resources/allocation/aggregated", query)["resourceEntries"]
        assert {entry["period"] for entry in entries} == {query["period"]}
        fields = ("seconds", "byUsername", "byExperimentLabel", "byResourcePool")
        return {entry["periodStart"]: tuple(entry[field] for field in fields) for entry in entries}

    january = (
        30600,
        {"alice": 28800, "bob": 1800},
        {"nlp": 28800, "prod": 28800},
        {"a100": 28800, "t4": 1800},
    )
    assert sums(DAYS) == {
        "2024-01-31": january,
        "2024-02-01": (115200, {"alice": 115200}, {"nlp": 115200, "prod": 28800}, {"a100": 115200}),
        "2024-02-02": (43200, {"alice": 43200}, {"nlp": 43200}, {"a100": 43200}),
    }
    assert sums({"startDate": "2024-01", "endDate": "2024-02", "period": MONTHLY}) == {
        "2024-01": january,
        "2024-02": (158400, {"alice": 158400}, {"nlp": 158400, "prod": 28800}, {"a100": 158400}),
    }
    answer = server.ask("/resources/allocation/aggregated", DAYS | {"end_date": "2024-01-31"})
    assert answer.headers["Content-Type"] == "text/csv"
    lines = answer.text.splitlines()
    assert lines[0] == "aggregation_type,aggregation_key,date,seconds"
    assert lines[-1] == "total,total,2024-01-31,30600.000000"


def test_raw_entries_are_clipped_to_a_half_open_window(warehouse, server):
    warehouse.store([A, B, msgspec.structs.replace(C, end=None), mark("2024-02-01T18:00")])

    [line] = server.get("/resources/allocation/raw", WINDOW).splitlines()[1:]
    assert line.endswith(',alice,"nlp,prod",4,2024-01-31T22:00:00Z,2024-02-01T02:00:00Z,7200.000000')
    [entry] = server.get("/api/v1/resources/allocation/raw", WINDOW)["resourceEntries"]
    assert (entry["seconds"], entry["slots"], entry["labels"]) == (7200, 4, ["nlp", "prod"])
    assert rows(server.get("/resources/allocation/allocations-csv", WINDOW))[0]["slot_hours"] == "8.000000"

    later = {"timestamp_after": "2024-02-01T02:00:00Z", "timestamp_before": "2024-02-02T00:00:00Z"}
    [row] = rows(server.get("/resources/allocation/allocations-csv", later))
    assert (row["end_time"], row["slot_hours"]) == ("", "12.000000")


def test_usage_is_what_the_command_prints(warehouse, data_folder, server, cli):
    warehouse.store([A, B, C, mark("2024-02-02T12:00")])
    query = {"from": "2024-02-01", "to": "2024-02-02", "period": "daily", "by": "pool", "tz": "Asia/Tokyo"}
    options = [part for name, value in query.items() for part in (f"--{name}", value)]
    found = server.get("/api/v1/usage", query)["rows"]
    printed = json.loads(cli("usage", *options, "-o", "json", "--data", data_folder))
    assert found == printed
    assert [row["cost"] for row in found] == [44, 60]
    assert [row["gpuHours"] for row in found] == [22, 30]
    assert server.get("/api/v1/usage", {"filter": "user=bob"})["rows"][0]["gpuHours"] == 0.5


def test_bad_input_is_a_400_that_names_the_cause(warehouse):
    warehouse.store([A, B, C])
    sums, raw = "/resources/allocation/aggregated", "/resources/allocation/raw"
    cases = [
        ("/api/v1/usage", {"from": "2024-02-30"}, "2024-02-30"),
        ("/api/v1/usage", {"tz": "Mars/Olympus"}, "Mars/Olympus"),
        ("/api/v1/usage", {"by": "user); DROP"}, "unknown key"),
        ("/api/v1/usage", {"from": "2024-02-02", "to": "2024-02-01"}, "reversed"),
        ("/api/v1/usage", {"usr": "bob"}, "usr"),
        ("/api/v1/usage", {"tz": ["UTC", "Asia/Tokyo"]}, "more than once"),
        ("/api/v1/usage", {"period": "hourly"}, "over 5 rows"),
        ("/api/v1/capacity", {"period": "yearly"}, "yearly"),
        ("/api/v1/focus", {"range": "soon"}, "soon"),
        ("/api/v1/nodes", {"at": "noon"}, "noon"),
        ("/api/v1/nodes", {"mode": "turbo"}, "turbo"),
        ("/api/v1/events", {"limit": 10**9}, "limit"),
        ("/api/v1/jobs", {"state": "asleep"}, "state"),
        ("/api/v1/explain", {"job": "train"}, "NAMESPACE/JOB"),
        (raw, {}, "timestamp_after"),
        (f"/api/v1{raw}", WINDOW | {"timestamp_after": "2025-01-01T00:00:00Z"}, "after"),
        (sums, DAYS | {"period": MONTHLY}, "2024-01-31"),
        (f"/api/v1{sums}", DAYS | {"period": "RESOURCE_ALLOCATION_AGGREGATION_PERIOD_UNSPECIFIED"}, "period"),
    ]
    with running_server(warehouse, msgspec.convert({"http": {"maxRows": 5}}, Settings)) as server:
        for path, query, cause in cases:
            answer = server.ask(path, query)
            error = answer.json()["error"]
            assert (answer.status, error["code"], error["reason"]) == (400, 3, "InvalidArgument"), query
            assert cause in error["error"]
        assert server.ask("/api/v1/explain", {"job": "ml/unknown"}).status == 404
        assert server.ask("/api/v1/jobs?user=%ff%00'%5c").json() == []


def test_every_route_answers_as_the_openapi_document_says(warehouse, server):
    job, late = Job("train", training=pytorch("Running")), Job("late")
    records = [
        job.pod("09:00"),
        node_change("n1", on("08:00")),
        queue_state("default", "09:00", [late.waiter()]),
        PolicyChange(cluster="test", time=on("08:00"), version=1, source="a", changes=[], scheduling="{}"),
    ]
    warehouse.store(
        [*records, A, mark(on("12:00"))], [job.submitted(), job.started("09:00"), late.submitted()]
    )
    examples = DAYS | WINDOW | {"month": "2026-03", "job": "ml/late", "cluster": "test", "job_uid": job.uid}

    document = server.get("/openapi.json")
    openapi_spec_validator.validate(document)
    for path, methods in document["paths"].items():
        operation = methods["get"]
        query = {each["name"]: examples[each["name"]] for each in operation["parameters"] if each["required"]}
        query |= {"user": "alice"} if path == "/api/v1/me" else {}
        [(media, content)] = operation["responses"]["200"]["content"].items()
        answer = server.ask(path, query)
        assert (answer.status, answer.headers.get_content_type()) == (200, media), path
        if media == "application/json":
            assert answer.json(), path
            jsonschema.validate(answer.json(), content["schema"] | {"components": document["components"]})


def test_no_two_endpoints_have_one_path():
    assert len({each.question.path for each in ENDPOINTS}) == len(ENDPOINTS)


def test_a_wrong_route_or_parameter_is_told_the_right_ones(server):
    route, parameter = server.ask("/api/v1/usages"), server.ask("/api/v1/usage", {"form": "7d"})
    assert (route.status, parameter.status) == (404, 400)
    assert "/openapi.json" in route.json()["error"]["error"]
    assert all(word in parameter.json()["error"]["error"] for word in ("'form'", "from", "period"))
    assert "no job ml/train" in server.ask("/api/v1/explain", {"job": "ml/train"}).text


def test_the_plus_of_an_offset_need_not_be_escaped(warehouse, server):
    warehouse.store([A, mark("2024-02-02T12:00")])
    assert server.get("/api/v1/usage?from=2024-02-01T02:00:00+01:00")["rows"][0]["gpuHours"] == 4
