"""Reports are right at once after any change, whatever the rollup holds."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from streams.access.scope import Scope, Viewer
from streams.access.scoped_warehouse import ScopedWarehouse
from streams.reports import ReportQuery, capacity_report, usage_report
from streams.settings.billing import BillingSettings
from streams.timestamps import DAY, HOUR, LATEST, format_time
from streams.warehouse.admin.clusters import DeleteCluster
from streams.warehouse.admin.settle import settle, settle_all
from streams.warehouse.queries import rollup
from tests.support.warehouse import allocation, at, mark, node_change, store_billing
from tests.warehouse.rollup_world import FIRST, ZONES, World

MEASURES = ("gpuHours", "cost", "cpuHours", "estimatedGpuHours")
START = at("2026-03-04")
MARCH = ReportQuery(range="2026-03")


pytestmark = pytest.mark.usefixtures("rollup_for_any_size")


@pytest.fixture
def covered(monkeypatch):
    """Notes the days that each query took from the rollup. It gives none while `off` is set."""
    usable = rollup._usable_builds

    def noted(*arguments):
        builds = {} if noted.off else usable(*arguments)
        noted.sizes.update(set(Counter(row["build"] for row in builds.values()).values()))
        return builds

    noted.off, noted.sizes = False, Counter()
    monkeypatch.setattr(rollup, "_usable_builds", noted)
    return noted


def figures(report):
    return {(row["period"], row["key"], name): row[name] or 0 for row in report.rows for name in MEASURES}


def check(world, covered):
    pick = world.random.choice
    zone = pick([world.zone] * 4 + [pick(ZONES)])
    period, key = pick(["daily", "monthly", "total"]), pick(["user", "team", "label"])
    cluster, team = pick([None, None, "east"]), pick([None, None, "vision"])
    start, end = pick(
        [(0, LATEST)] * 3 + [(FIRST + 30 * HOUR, FIRST + 20 * DAY), (FIRST + DAY, at("2026-04-01"))]
    )
    bounds = map(format_time, (start, end)) if start else (None, None)
    query = ReportQuery(*bounds, period=period, by=[key], tz=zone, cluster=cluster)
    seen = world.warehouse
    if team:
        seen = ScopedWarehouse(seen, Scope(seen, Viewer("team", team)))

    found = usage_report(seen, BillingSettings(), query)
    covered.off = True
    raw = usage_report(seen, BillingSettings(), query)
    covered.off = False

    assert (found.start, found.end) == (raw.start, raw.end), query
    assert figures(found) == pytest.approx(figures(raw), rel=1e-12), query
    if cluster or not world.has_twins():
        counted = world.count(start, end, zone, period, key, cluster, team)
        assert figures(found) == pytest.approx(counted, rel=1e-9), query


def run(world, covered):
    for step in world.steps():
        step()
        check(world, covered)
        if world.random.random() < 0.6:
            world.settle()


@pytest.mark.parametrize("seed", range(int(os.environ.get("SLOTSTREAM_TEST_ROLLUP_SEEDS", 1))))
def test_reports_agree_with_the_ledger_and_a_plain_count_after_each_change(
    warehouse, covered, tmp_path, seed
):
    run(World(warehouse, seed, tmp_path), covered)
    assert covered.sizes[1] and covered.sizes[rollup.BLOCK_DAYS]


def test_that_check_fails_if_a_change_leaves_the_rollup_in_use(warehouse, covered, tmp_path):
    warehouse.execute(
        """CREATE OR REPLACE VIEW ledger_days AS
        SELECT DISTINCT days, intDiv(created, days * 86400000) * days AS day, 0 AS versions, 0 AS day_digest
        FROM ledger_allocations ARRAY JOIN [1, 32] AS days"""
    )
    with pytest.raises(AssertionError, match="ReportQuery"):
        run(World(warehouse, 0, tmp_path), covered)


def by_user(warehouse):
    return {row["key"]: row["gpuHours"] for row in usage_report(warehouse, BillingSettings(), MARCH).rows}


def test_a_build_that_is_replaced_during_a_report_loses_nothing(warehouse, monkeypatch):
    pod = allocation("a", START, START + 5 * HOUR)
    warehouse.store([pod, mark("2026-05-01")])
    settle_all(warehouse)
    usable = rollup._usable_builds

    def then_replaced(*arguments):
        builds = usable(*arguments)
        assert builds
        warehouse.store([replace(pod, version=3)])
        settle_all(warehouse)
        warehouse.execute("OPTIMIZE TABLE derived_days FINAL")
        return builds

    monkeypatch.setattr(rollup, "_usable_builds", then_replaced)
    assert by_user(warehouse) == {"alice": 5}


def test_of_two_rows_with_one_version_the_later_counts_even_if_the_same_two_are_stored(warehouse):
    warehouse.execute("SYSTEM STOP MERGES ledger_allocations")
    first = allocation("a", START, START + HOUR)
    for pod in first, replace(first, user="bob"):
        warehouse.store([pod, mark("2026-05-01")])
    settle_all(warehouse)
    warehouse.execute("TRUNCATE TABLE ledger_allocations")
    for pod in replace(first, user="bob"), first:
        warehouse.store([pod])
    assert by_user(warehouse) == {"alice": 1}


def test_a_viewer_gets_no_entry_within_which_the_team_changed(warehouse, covered):
    warehouse.store(
        [allocation("a", "2026-03-04", "2026-03-20"), node_change("n1", START), mark("2026-05-01")]
    )
    settle_all(warehouse)
    store_billing(warehouse, {"teams": [{"name": "vision", "namespaces": ["ml"], "from": "2026-03-10"}]})
    scoped = ScopedWarehouse(warehouse, Scope(warehouse, Viewer("team", "vision")))
    assert by_user(scoped) == {"alice": 240}
    assert capacity_report(scoped, BillingSettings(), MARCH).total["allocatedGpuHours"] == 16 * 24
    assert covered.sizes.keys() == {1}


def test_what_ends_after_a_snapshot_is_still_cut_at_its_mark(warehouse, monkeypatch):
    pod = allocation("a", START, gpus=8)
    warehouse.store([pod, node_change("n1", START), mark(START + 2 * DAY, live=True)])
    usable = rollup._usable_builds

    def a_day_later(*arguments):
        warehouse.store([replace(pod, version=2, end=START + 3 * DAY), mark(START + 3 * DAY, live=True)])
        settle_all(warehouse)
        return usable(*arguments)

    monkeypatch.setattr(rollup, "_usable_builds", a_day_later)
    total = capacity_report(warehouse, BillingSettings(), MARCH).total
    assert total["allocatedGpuHours"] == total["capacityGpuHours"] == 8 * 48


def test_only_what_has_changed_is_built_again_and_a_deleted_cluster_leaves_nothing(warehouse):
    pods = [allocation(f"{day}", START + day * DAY, START + 41 * DAY) for day in (0, 40)]
    warehouse.store([*pods, allocation("no-creation", START, START + HOUR, created=0), mark("2026-07-01")])
    assert [len(list(settle(warehouse))) for _ in range(2)] == [6, 0]
    warehouse.store([replace(pods[0], version=3, user="bob")])
    assert len(list(settle(warehouse))) == 2
    assert by_user(warehouse) == {"alice": 1, "bob": 28 * 24}
    warehouse.change(DeleteCluster("test"))
    assert warehouse.query("SELECT user FROM ledger_settled_usage") == []


def test_a_build_holds_the_very_rows_of_its_digest_while_more_arrive(warehouse):
    warehouse.store([allocation("first", START, START + HOUR), mark(START + 2 * DAY)])
    # ClickHouse works out such a constant while it plans, between its looks at the table.
    warehouse.execute(
        """CREATE OR REPLACE VIEW ledger_days AS
        SELECT 1 AS days, intDiv(created, 86400000) AS day, count() AS versions, sum(digest) AS day_digest
        FROM ledger_allocations WHERE (SELECT sleep(0.3)) = 0 GROUP BY day"""
    )
    with ThreadPoolExecutor(1) as pool:
        settling, stored = pool.submit(settle_all, warehouse), 1
        while not settling.done():
            warehouse.store([allocation(f"{(stored := stored + 1)}", START, START + HOUR)])
        settling.result()
    [build] = warehouse.query(
        f"SELECT versions, arraySum(entries.gpu_ms) / {HOUR} AS hours FROM derived_days"
    )
    assert 1 < build["hours"] == build["versions"] < stored
