"""Each cause on a small cluster, from the engine through to the report."""

import json
from collections import Counter

import msgspec
import pytest

from streams.engine.waste.causes import CAUSE_OF_REASON
from streams.messages.records import Gap, IdleCauses
from streams.reports import ReportQuery
from streams.reports.waste.report import waste_report
from streams.scheduler.framework.reasons import Reason
from streams.settings.billing import BillingSettings
from streams.settings.warehouse import RetentionSettings
from streams.warehouse.admin.clusters import RenameCluster
from streams.warehouse.admin.retention import apply_retention
from streams.warehouse.queries.gpu_samples import GpuSample, store_samples
from tests.support.builders import at, bound, gang, node, pod, queue, stamp
from tests.support.grafana import Viewer
from tests.support.scenario import Scenario
from tests.support.warehouse import allocation, mark, node_change, store_billing

EVERY_MODE = pytest.mark.parametrize("mode", ["observe", "shadow", "bind"])
ELSEWHERE = {"schedulerName": "default-scheduler"}


def shares(cluster):
    """The GPUs by cause and reason that the engine records for its present state."""
    cluster.advance(60)
    latest = [each for each in cluster.records if isinstance(each, IdleCauses)][-1]
    found = Counter()
    for each in latest.shares:
        found[each.cause, each.reason, *["winnable"] * each.winnable] += each.gpus
    return found


def half_full(mode, *more, **scheduling):
    nodes = [node("n1"), node("n2")]
    held = [bound(pod(f"on-{name}", 4), name, "08:00") for name in ("n1", "n2")]
    return Scenario(nodes, held, *more, mode=mode, **scheduling)


def report(warehouse, *by, **query):
    found, _ = waste_report(warehouse, BillingSettings(), ReportQuery(by=by, **query))
    return {row["key"]: pytest.approx(row["gpuHours"]) for row in found.rows}


def test_every_waiting_reason_has_a_cause():
    assert set(Reason) - CAUSE_OF_REASON.keys() == set()


@EVERY_MODE
def test_scattered_gpus_are_fragmentation_as_far_as_jobs_wait_for_them(mode):
    cluster = half_full(mode, node("n3"), bound(pod("on-n3", 4), "n3", "08:00"))
    assert shares(cluster) == {}
    cluster.apply(pod("large", 8))
    assert shares(cluster) == {("fragmentation", "Scattered", "winnable"): 8}
    cluster.apply(pod("another", 8))
    assert sum(shares(cluster).values()) == 12
    cluster.delete("large", "another")
    assert shares(cluster) == {}


@EVERY_MODE
def test_gpus_without_the_cpu_beside_them_are_stranded(mode):
    cluster = Scenario(
        node("n1"), bound(pod("greedy", 1, cpu=60), "n1", "08:00"), pod("next", cpu=8), mode=mode
    )
    assert shares(cluster) == {("fragmentation", "Stranded", "winnable"): 1}


@EVERY_MODE
def test_a_job_is_no_demand_for_gpus_that_it_could_never_use(mode):
    cluster = half_full(mode, pod("huge", 9), pod("picky", 2, nodeSelector={"a": "b"}), gang("wide", 3, 8))
    assert shares(cluster) == {}


@EVERY_MODE
def test_a_gated_pod_is_held_by_a_limit(mode):
    cluster = half_full(mode, pod("gated", 3, schedulingGates=[{"name": "kueue"}]))
    assert shares(cluster) == {("limit", "SchedulingGated", "winnable"): 3}


@pytest.mark.parametrize("mode", ["observe", "shadow"])
def test_a_gang_that_must_share_a_rack_is_not_served_by_two(mode):
    nodes = [node(f"n{n}", labels={"rack": f"r{n % 2}"}) for n in range(4)]
    held = [bound(pod(f"on-{n}", 8), f"n{n}", "08:00") for n in (0, 1)]
    cluster = Scenario(nodes, held, gang("g", 2, 8, annotations={"slotstream/topology": "rack"}), mode=mode)
    assert shares(cluster) == {("fragmentation", "Scattered", "winnable"): 16}


@EVERY_MODE
def test_our_limits_and_assumptions_explain_nothing_of_another_schedulers_pods(mode):
    waiting = [pod("small", 2, **ELSEWHERE), pod("capped", 4, queue="q", **ELSEWHERE)]
    cluster = half_full(mode, queue("q", capability={"nvidia.com/gpu": "1"}), waiting)
    assert shares(cluster) == {("other", "NotBound", "winnable"): 6}


def test_a_limit_is_winnable_only_where_the_job_would_fit():
    cluster = half_full("bind", queue("q", capability={"nvidia.com/gpu": "1"}), pod("fits", 3, queue="q"))
    assert shares(cluster) == {("limit", "QueueLimit", "winnable"): 3}
    cluster.delete("fits")
    cluster.apply(pod("does-not", 6, queue="q"))
    assert shares(cluster) == {("limit", "QueueLimit"): 6}


def test_reserved_gpus_are_winnable_as_far_as_others_would_fit_on_them():
    cluster = Scenario(node("n1"), node("n2"), bound(pod("long", 8), "n1", "08:00"), gang("wide", 2, 8))
    assert shares(cluster) == {("reserved", "Reservation"): 8}
    assert not cluster.apply(pod("small", 1)).bindings
    assert shares(cluster) == {("reserved", "Reservation"): 7, ("reserved", "Reservation", "winnable"): 1}


def test_maintenance_keeps_gpus_before_its_window_and_takes_them_within_it():
    planned = node("n1")
    planned["metadata"]["annotations"] = {"slotstream/maintenance": f"{stamp('10:00')}/{stamp('11:00')}"}
    cluster = Scenario(planned, pod("endless", 2))
    assert shares(cluster) == {("reserved", "BeforeMaintenance", "winnable"): 2}
    cluster.advance("10:00")
    assert shares(cluster) == {("unavailable", "Maintenance"): 8}
    assert cluster.advance("11:00").bindings
    assert shares(cluster) == {}


def test_a_quiet_cluster_adds_few_records_and_a_restart_leaves_no_stale_one():
    cluster = half_full("observe", pod("large", 8))
    for _ in range(60):
        cluster.advance(10)
    assert len([each for each in cluster.records if isinstance(each, IdleCauses)]) <= 2
    cluster.delete("large")
    cluster.restart()
    assert shares(cluster) == {}


@pytest.fixture
def morning(warehouse):
    """8 GPUs are free throughout. A job waits 1 h for a limit and 2 h for a whole node, and then runs 1 h."""
    cluster = half_full("bind", queue("q", capability={"nvidia.com/gpu": "6"}))
    cluster.apply(pod("large", 8, queue="q"), time="09:00")
    cluster.apply(queue("q"), time="10:00")
    cluster.confirm(cluster.finish("on-n1", time="12:00"))
    cluster.apply(node("n2", unschedulable=True))
    cluster.advance("13:00")
    for _ in range(2):
        assert not warehouse.store(cluster.records, cluster.events)
    store_billing(warehouse, {"prices": [{"gpuHour": 2}]})
    return {"no-demand": 8, "limit": 8, "fragmentation": 16, "unavailable": 4}


def test_the_command_the_view_and_the_dashboard_agree(warehouse, morning, cli, data_folder):
    rows = json.loads(cli("waste", "--data", data_folder, "-o", "json"))
    assert {row["cause"]: (row["gpuHours"], row["cost"]) for row in rows} == {
        cause: (hours, 2 * hours) for cause, hours in morning.items()
    }
    in_sql = warehouse.query("SELECT cause, sum(cost) / 2 AS hours FROM waste GROUP BY cause")
    assert {row["cause"]: row["hours"] for row in in_sql} == morning
    panel = Viewer(warehouse, "waste", at("08:00"), at("11:00")).panel("By cause")
    assert {row["cause"]: row["Cost"] for row in panel} == {"no-demand": 16, "limit": 16, "fragmentation": 16}

    # Raising the limit alone would have won nothing, since the job did not fit.
    advice = cli("waste", "--data", data_folder).partition("win most")[2].splitlines()[2:]
    assert [line.split()[:3] for line in advice] == [
        ["16.00", "32.00", "Pack"],
        ["8.00", "16.00", "Shrink"],
        ["4.00", "8.00", "Uncordon"],
    ]
    assert "3h0m: 2h0m fragmentation, 1h0m limit" in cli("explain", "ml/large", "--data", data_folder)


def test_causes_survive_a_rename_a_twin_and_a_backup(warehouse, morning, cli, data_folder, tmp_path):
    cli("backup", tmp_path / "backup.gz", "--data", data_folder)
    warehouse.change(RenameCluster("test", "renamed"))
    assert report(warehouse) == morning
    cli("restore", tmp_path / "backup.gz", "--data", data_folder)
    assert report(warehouse) == report(warehouse, cluster="test") == morning


@pytest.mark.parametrize("mode", ["observe", "shadow"])
def test_a_wait_is_split_by_what_really_kept_the_job(warehouse, cli, data_folder, mode):
    full = [bound(pod(f"{name}{n}", 4), name, "08:00") for name in "ab" for n in (1, 2)]
    limited = queue("q", capability={"nvidia.com/gpu": "1"})
    cluster = Scenario(node("a"), node("b"), limited, full, pod("large", 8, queue="q"), mode=mode)
    cluster.finish("a1", "b1", time="09:00")
    cluster.finish("a2", time="11:00")
    cluster.apply(bound(cluster.pod("large"), "a", "11:30"), time="11:30")
    warehouse.store(cluster.records, cluster.events)
    job = json.loads(cli("explain", "ml/large", "--data", data_folder, "-o", "json"))
    assert job["waitSecondsByCause"] == {"fragmentation": 7200, "busy": 3600, "other": 1800}


def test_hours_without_a_record_or_a_watch_are_other_and_retention_keeps_the_last_record(warehouse):
    samples = [IdleCauses(cluster="test", time=at(time), decides=False) for time in ("10:00", "10:30")]
    gap = Gap(cluster="test", start=at("11:00"), end=at("11:30"))
    warehouse.store([node_change("n1", at("08:00")), *samples, gap, mark(at("12:00"))])
    assert report(warehouse, "reason") == {
        "NotRecorded / other": 16,
        "NotWatched / other": 4,
        "(none) / no-demand": 12,
    }
    warehouse.store([mark("2026-03-06")])
    apply_retention(warehouse, msgspec.convert({"allocations": "2d"}, RetentionSettings))
    assert warehouse.query("SELECT time FROM ledger_idle_causes") == [{"time": at("10:30")}]
    assert report(warehouse, range="2026-03-05") == {"no-demand": 8 * 24}


def test_an_idle_hour_of_an_evicted_pod_counts_once(warehouse):
    evicted = allocation("evicted", at("08:00"), at("12:00"), 2, outcome="preempted")
    warehouse.store([evicted, allocation("unmeasured", at("08:00"), None, 3), mark(at("12:00"))])
    measured = [("09:00", "10:00", 0.01), ("10:00", "11:00", 0.9)]
    store_samples(
        warehouse,
        [GpuSample("test", at(end), "evicted", 0, at(start), busy, 0) for start, end, busy in measured],
    )
    expected = {"held-idle": 2, "lost-to-eviction": 6}
    assert report(warehouse) == expected
    in_sql = warehouse.query("SELECT cause, sum(gpu_hours) AS hours FROM waste GROUP BY cause")
    assert {row["cause"]: row["hours"] for row in in_sql} == expected
