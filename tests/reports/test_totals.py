"""Every way of cutting a random history adds up to what exact arithmetic gives."""

import random
from collections import Counter
from datetime import date, datetime
from fractions import Fraction
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

import pytest

from streams.answers.keys import USAGE_KEYS
from streams.answers.query import PERIODS
from streams.periods import period_name, period_start, period_starts
from streams.reports import ReportQuery, capacity_report, usage_report
from streams.settings.billing import BillingSettings, Price, Team
from streams.timestamps import DAY, HOUR, format_time
from tests.support.warehouse import allocation, at, keep_versions_apart, mark, node_change, store_billing

# Clocks change in all of these within the history; Lord Howe's by half an hour, Havana's at midnight.
ZONES = ["Europe/Berlin", "Australia/Lord_Howe", "America/Havana", "America/Santiago", "UTC"]
START, MARK = at("2026-03-05"), at("2026-04-10T13:21:07.5")
BILLING = BillingSettings(
    timezone="Asia/Kolkata",
    prices=(
        Price(gpu_hour=2, model="A100"),
        Price(gpu_hour=3, model="A100", first_day=date(2026, 3, 20), last_day=date(2026, 3, 28)),
        Price(gpu_hour=0.7, pool="p0", cluster="east"),
    ),
    teams=(
        Team(name="red", users=("u0", "u1"), last_day=date(2026, 4, 2)),
        Team(
            name="blue",
            users=("u1",),
            namespaces=("n2",),
            first_day=date(2026, 3, 15),
            last_day=date(2026, 3, 25),
        ),
    ),
)


def store_history(warehouse, chance):
    """Each allocation's versions arrive in any order, some twice. Returns the true ones."""
    true, versions = [], []
    for number in range(120):
        start, node = chance.randrange(START, MARK + DAY), chance.randrange(4)
        end = chance.choice([None, start - 5, *(start + chance.randrange(n) for n in (HOUR, DAY, 20 * DAY))])
        fields = {
            "cluster": chance.choice(["east", "west"]),
            "gpus": chance.choice([0, 1, 3, 8]),
            "gpu_denominator": chance.choice([1, 1, 7, 81920]),
            "created": start - chance.randrange(-DAY, 40 * DAY),
            "user": f"u{chance.randrange(4)}",
            "namespace": f"n{chance.randrange(3)}",
            "labels": chance.choice([[], ["team=a"], ["team=b", "x=y"], ["team="]]),
            "node": f"node{node}",
            "pool": f"p{node % 2}",
            "model": ["A100", "A100", "T4", ""][node],
        }
        true.append(allocation(f"pod{number}", start, end, **fields))
        versions += [true[-1]] * chance.randint(1, 2)
        if end is not None:
            versions.append(allocation(f"pod{number}", start + chance.randrange(2 * DAY), **fields))
    chance.shuffle(versions)
    keep_versions_apart(warehouse)
    for batch in range(4):
        warehouse.store([*versions[batch::4], mark(MARK - batch, "east"), mark(MARK - batch, "west")])
    return true


def true_hours(allocations, start=0, end=2**62):
    return float(
        sum(
            Fraction(each.gpu_numerator, each.gpu_denominator * HOUR)
            * max(0, min(MARK if each.end is None else each.end, end) - max(each.start, start))
            for each in allocations
        )
    )


def total(rows, figure="gpuHours"):
    return pytest.approx(sum(row[figure] or 0 for row in rows), rel=1e-12)


@pytest.mark.parametrize("seed", range(2))
def test_all_groupings_and_periods_add_up(warehouse, seed):
    chance = random.Random(seed)
    true = store_history(warehouse, chance)
    keys = [key.replace("NAME", "team") for key in USAGE_KEYS if key != "label"]
    for number, key in enumerate(keys):
        start, end = sorted(chance.randrange(START - DAY, MARK + 9 * DAY) for _ in range(2))
        period, zone = PERIODS[(number + seed) % len(PERIODS)], chance.choice(ZONES)
        query = ReportQuery(
            format_time(start), format_time(end), None, period, [key, chance.choice(keys)], zone
        )
        report = usage_report(warehouse, BILLING, query)
        rows = report.rows
        assert total([report.total] if rows else []) == true_hours(true, start, end), query
        assert total(rows) == true_hours(true, start, end), query
        for row in rows[:1] + rows[-1:]:
            same = [other for other in rows if other["period"] == row["period"]]
            assert total(same) == true_hours(true, at(row["start"][:-1]), at(row["end"][:-1])), query
    assert total(warehouse.query("SELECT gpu_hours FROM allocations"), "gpu_hours") == true_hours(true)


@pytest.mark.parametrize("zone", [*ZONES, "Asia/Kolkata"])
def test_sql_and_reports_agree_on_costs_and_teams(warehouse, zone):
    true = store_history(warehouse, random.Random(2))
    store_billing(warehouse, BillingSettings(timezone=zone, prices=BILLING.prices, teams=BILLING.teams))
    reported = usage_report(warehouse, BillingSettings(), ReportQuery(period="daily", by=["team"])).rows
    assert total(reported) == true_hours(true)
    queried = warehouse.query(
        """SELECT day, team, sum(gpu_hours) AS gpuHours, ifNull(sum(cost), 0) AS cost,
        sum(unpriced_gpu_hours) AS unpricedGpuHours FROM daily_costs GROUP BY day, team"""
    )
    for figure in "gpuHours", "cost", "unpricedGpuHours":
        assert {(row["day"], row["team"] or "(none)"): row[figure] for row in queried} == pytest.approx(
            {(row["period"], row["key"]): row[figure] or 0 for row in reported}
        )


def test_idle_hours_match_a_sweep_and_are_shared_without_loss(warehouse):
    chance = random.Random(3)
    true = store_history(warehouse, chance)
    changes = [
        node_change(
            f"node{node}",
            time,
            cluster=cluster,
            pool=f"p{node % 2}",
            unhealthy_gpus=chance.choice([0, 0, 3]),
            **{state: chance.random() < 0.8 for state in ("present", "ready", "schedulable")},
        )
        for cluster in ("east", "west")
        for node in range(4)
        for time in sorted(chance.sample(range(START, MARK), 6))
    ]
    warehouse.store(changes)
    expected = Counter()
    for place in {(change.cluster, change.node) for change in changes}:
        pods, states = (
            [each for each in kind if (each.cluster, each.node) == place] for kind in (true, changes)
        )
        instants = {MARK, *(s.time for s in states), *(t for pod in pods for t in (pod.start, pod.end) if t)}
        for start, end in pairwise(sorted(t for t in instants if states[0].time <= t <= MARK)):
            state = [state for state in states if state.time <= start][-1]
            had = state.present * (end - start) / HOUR
            usable = had * (8 - state.unhealthy_gpus) * state.ready * state.schedulable
            held = true_hours(pods, start, end)
            expected["idleGpuHours"] += max(0, usable - held)
            expected["unavailableGpuHours"] += max(0, 8 * had - max(usable, held))
    for period in "total", "daily":
        query = ReportQuery(period=period, tz="Europe/Berlin")
        rows = capacity_report(warehouse, BILLING, query).rows
        assert total(rows, "allocatedGpuHours") == true_hours(true)
        assert {figure: sum(row[figure] for row in rows) for figure in expected} == pytest.approx(expected)
        shared = usage_report(warehouse, BILLING, query, share_idle=True).rows
        assert sum(row["idleGpuHours"] for row in shared) == pytest.approx(expected["idleGpuHours"])


@pytest.mark.parametrize("name", [*ZONES, "Asia/Kathmandu", "America/Asuncion"])
def test_periods_tile_time_and_have_distinct_names(name):
    zone = ZoneInfo(name)
    for period, count in ("hourly", 8800), ("daily", 370), ("weekly", 54), ("monthly", 13):
        starts = list(islice(period_starts(at("2023-01-01"), period, zone), count))
        assert len({period_name(start, period, zone) for start in starts}) == count
        for start, after in pairwise(starts):
            assert (
                period_name(after - 1, period, zone) == period_name(start, period, zone) or period == "hourly"
            )
            assert period == "hourly" or period_start(after - 1, period, zone) == start
            assert period != "hourly" or datetime.fromtimestamp(start / 1000, zone).minute == 0
