"""The same pods under two names are counted once across clusters, and in full under either name."""

import json

import pytest
from msgspec.structs import replace

from streams.reports.invoices.months import find_invoice
from streams.settings import Settings
from streams.timestamps import HOUR, format_time
from streams.topnode.building import read_node_records
from streams.warehouse import open_warehouse
from streams.warehouse.invoices.book import Book
from tests.support.recordings import MONDAY, generated_runs, jsonl, plain_sums, reported_sums, watch_events
from tests.support.warehouse import allocation, at, mark, node_change, store_billing

VIEWS = {
    "allocations": "sum(gpu_hours)",
    "daily_costs": "sum(gpu_hours)",
    "node_capacity": "sum(gpu_hours)",
    "jobs": "count()",
    "scheduling_events": "count()",
}


def view_totals(warehouse):
    return {
        view: warehouse.query(f"SELECT {total} AS n FROM {view}")[0]["n"] for view, total in VIEWS.items()
    }


def hours_by_cluster(warehouse):
    rows = warehouse.query("SELECT cluster, sum(gpu_hours) AS total FROM allocations GROUP BY cluster")
    return {row["cluster"]: row["total"] for row in rows}


def test_a_recording_replayed_under_a_second_name_doubles_nothing(cli, warehouse, data_folder):
    runs, data = generated_runs(30), ("--data", data_folder)
    cli("replay", "-", "--cluster", "week", *data, stdin=jsonl(watch_events(runs)))
    before = view_totals(warehouse)
    cli("replay", "-", "--cluster", "again", *data, stdin=jsonl(watch_events(runs)))

    assert view_totals(warehouse) == pytest.approx(before)
    assert hours_by_cluster(warehouse).keys() == {"week"}
    for named in (), ("--cluster", "week"), ("--cluster", "again"):
        assert reported_sums(cli, *data, *named) == pytest.approx(plain_sums(runs))
        assert len(json.loads(cli("top", "job", "--finished", 99, "-o", "json", *data, *named))) == 30
        assert cli("top", "node", "--at", format_time(MONDAY + 48 * HOUR), *data, *named).count("n0 ") == 1

    cli("cluster", "delete", "week", "--yes", *data)
    assert reported_sums(cli, *data) == pytest.approx(plain_sums(runs))


def slip():
    """`prod` ran until 10:00 and from 11:00 to 12:00. In between it ran as `default`."""
    day = "2026-03-02T"
    long, ended = allocation("long", f"{day}08:00", gpus=8), allocation("ended", f"{day}08:00", f"{day}10:30")
    prod = [long, allocation("ended", f"{day}08:00", f"{day}10:00", estimated=True)]
    default = [long, ended, allocation("brief", f"{day}10:15", f"{day}10:45")]
    return [
        replace(each, cluster=name)
        for name, pods, until in (("prod", prod, "12:00"), ("default", default, "11:00"))
        for each in (*pods, node_change("n1", f"{day}08:00"), mark(day + until, live=True))
    ]


@pytest.mark.parametrize("way", ["stored", "upgraded", "restored"])
def test_one_start_under_another_name_bills_each_pod_once(cli, data_folder, tmp_path, way):
    with open_warehouse(data_folder, None, Settings(), write=True) as warehouse:
        warehouse.store(slip())
        if way != "stored":  # 0.1.0 did not look for twins.
            warehouse.execute("TRUNCATE TABLE ledger_twins")
        if way == "upgraded":
            warehouse.execute("ALTER TABLE schema_migrations DELETE WHERE version > 4")
    if way == "restored":
        cli("backup", tmp_path / "backup.gz", "--data", data_folder)
        cli("restore", tmp_path / "backup.gz", "--data", data_folder := tmp_path / "restored")

    with open_warehouse(data_folder, None, Settings()) as warehouse:
        assert hours_by_cluster(warehouse) == {"prod": 32, "default": 2.5 + 0.5}
        assert view_totals(warehouse)["node_capacity"] == 32


def test_a_recording_never_displaces_the_watched_cluster_and_other_clusters_still_add_up(warehouse):
    pod = allocation("a", "2026-03-02T08:00")
    warehouse.store([replace(pod, cluster="past"), mark("2026-03-02T12:00", "past")])
    warehouse.store([replace(pod, cluster="prod"), mark("2026-03-02T10:00", "prod", live=True)])
    warehouse.store([replace(pod, cluster="lab", uid="b"), mark("2026-03-02T09:00", "lab", live=True)])
    assert hours_by_cluster(warehouse) == {"prod": 2, "lab": 1}


def test_a_node_counts_for_all_the_time_that_any_name_recorded_it(cli, warehouse, data_folder):
    """`a` and `c` share no pod, and are one cluster through `b`. The pod `long` counts under `c`."""
    day, data = "2026-03-02T", ("--data", data_folder)
    early, long = (
        allocation("early", f"{day}08:00", f"{day}09:00", 2),
        allocation("long", f"{day}09:00", gpus=4),
    )
    for name, first, last, pods in ("a", 8, 10, [early]), ("b", 9, 11, [early, long]), ("c", 10, 12, [long]):
        records = [*pods, node_change("n1", f"{day}{first:02}:00"), mark(f"{day}{last}:00", live=True)]
        warehouse.store([replace(each, cluster=name) for each in records])

    states = warehouse.query("SELECT cluster, gpu_hours, end_ms IS NULL FROM node_capacity ORDER BY start_ms")
    assert [tuple(row.values()) for row in states] == [("a", 8, 0), ("b", 8, 0), ("c", 16, 1)]
    rows = json.loads(cli("usage", "--share-idle", "-o", "json", *data))
    assert [(row["key"], row["gpuHours"], row["idleGpuHours"]) for row in rows] == [("alice", 14, 18)]
    assert warehouse.query("SELECT sum(gpu_hours) AS idle FROM waste") == [{"idle": 18}]
    then = read_node_records(warehouse, [], None, at(f"{day}09:30"), gpu_pods_only=True)
    [node], [pod] = then.nodes, then.pods
    assert (node.cluster, pod.cluster, pod.pod) == ("b", "b", "long")

    store_billing(warehouse, {"prices": [{"gpuHour": 1}], "invoices": {"idleShare": 1}})
    assert float(find_invoice(Book(warehouse), "2026-03").invoice.total) == 14 + 18
