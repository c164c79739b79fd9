"""Budgets by team and in money, held against the invoice of the same history."""

import json
import random

import pytest

from streams.messages.events import BudgetOwner, BudgetWarning
from streams.messages.frames import Synced
from streams.messages.records import QueueState
from streams.timestamps import DAY, HOUR, MINUTE
from streams.warehouse.queries.past_usage import usage_snapshot
from tests.support.builders import at, bound, node, pod
from tests.support.scenario import Scenario
from tests.support.warehouse import store_billing

BILLING = {
    "currency": "EUR",
    "timezone": "Asia/Tokyo",
    "prices": [
        {"gpuHour": 2.5, "cpuHour": 0.04, "memoryGibHour": 0.005},
        {"model": "H100", "gpuHour": 4},
        {"model": "H100", "gpuHour": 3.3, "from": "2026-03-03"},
    ],
    "teams": [
        {"name": "vision", "namespaces": ["cv"]},
        {"name": "vision", "namespaces": ["moving"], "to": "2026-03-03"},
        {"name": "speech", "namespaces": ["asr"]},
        {"name": "speech", "namespaces": ["moving"], "from": "2026-03-04"},
    ],
}


def billed(*manifests, budgets, config=BILLING, **options):
    return Scenario(*manifests, budgets=budgets, config={"billing": config}, **options)


def counted(cluster, figure):
    cluster.advance(5)
    state = [each for each in cluster.records if isinstance(each, QueueState)][-1]
    return {each["team"]: each[figure] for each in state.history["budgets"] if each[figure] is not None}


@pytest.mark.parametrize("snapshots", [False, True])
def test_the_budget_counts_what_the_invoice_charges(snapshots, warehouse, data_folder, cli):
    """Across the month's start in Tokyo, a change of price and a namespace that changes teams."""
    store_billing(warehouse, BILLING)
    nodes = node("h", labels={"nvidia.com/gpu.product": "H100"}), node("other")
    budgets = [{"team": "*", "cost": 1e6}, {"team": "*", "gpuHours": 1e6}]
    # With snapshots the engine has only the stored rules to go by.
    cluster = billed(budgets=budgets, config={} if snapshots else BILLING, mode="shadow", start="00:00")
    cluster.engine = type(cluster.engine)("test", cluster.settings, "shadow")
    cluster.new_connector()
    cluster.now -= 2 * DAY
    cluster.send(*cluster.listing(), Synced())
    cluster.apply(*nodes)
    chance, running = random.Random(1), []
    for step in range(60):
        cluster.now += chance.randrange(20, 240) * MINUTE
        if len(running) > 3:
            cluster.finish(running.pop(chance.randrange(len(running))))
        sizes = {"gpus": chance.randrange(3), "cpu": "1500m", "memory": f"{chance.randint(1, 40)}Gi"}
        made = pod(f"p{step}", namespace=chance.choice(["cv", "asr", "moving", "nobody"]), **sizes)
        cluster.apply(bound(made, chance.choice(["h", "other"]), cluster.now))
        running.append(f"p{step}")
        if snapshots and step in (20, 52):
            warehouse.store(cluster.records, [])
            cluster.send(usage_snapshot(warehouse, "test", cluster.settings.scheduling))
            cluster.restart()
    assert cluster.now > at("00:00") + 2 * DAY + HOUR

    costs, hours = counted(cluster, "cost"), counted(cluster, "gpuHours")
    warehouse.store(cluster.records, [])
    lines = json.loads(cli("invoice", "show", "2026-03", "--data", data_folder, "-o", "json"))["lines"]
    assert {line["resource"] for line in lines} == {"gpu", "cpu", "memory"}
    assert costs.keys() == {"vision", "speech"}
    for team, cost in costs.items():
        own = [line for line in lines if line["team"] == team]
        assert cost == pytest.approx(
            sum(float(line["quantity"]) * float(line["price"]) for line in own), abs=0.011
        )
        assert cost == pytest.approx(sum(float(line["amount"]) for line in own), abs=0.005 * (len(own) + 3))
        gpu_hours = sum(float(line["quantity"]) for line in own if line["resource"] == "gpu")
        assert hours[team] == pytest.approx(gpu_hours, abs=0.011)


def test_a_teams_money_runs_out_on_time_and_holds_back_all_that_costs():
    train = bound(pod("train", 4, namespace="cv", cpu=50), "n", "08:00")
    cluster = billed(
        node("n"), train, budgets=[{"team": "vision", "cost": 24, "whenSpent": "stop", "warnAt": []}]
    )
    assert cluster.engine.next_deadline == at("10:00")

    [warning] = cluster.advance("10:00").of(BudgetWarning)
    data = warning.data
    assert (data.owner, data.cost, data.limit_cost, data.currency) == (
        BudgetOwner(team="vision"),
        24,
        24,
        "EUR",
    )
    assert (data.threshold, data.when_spent, data.renews) == (1, "stop", "2026-03-31T15:00:00Z")
    outcome = cluster.apply(
        pod("gpu", namespace="cv"), pod("cpu", 0, namespace="cv", cpu=1), pod("x", namespace="asr")
    )
    assert (outcome.waiting, outcome.bindings) == ({"gpu": "BudgetSpent", "cpu": "BudgetSpent"}, {"x": "n"})
    assert "the team vision has spent its monthly budget of 24.00 EUR" in cluster.last_wait("gpu").message


def test_a_teams_own_budget_takes_the_place_of_the_general_one_and_a_job_follows_its_namespace():
    budgets = [
        {"team": "*", "cost": 0, "whenSpent": "stop"},
        {"team": "speech", "cost": 9, "whenSpent": "stop"},
    ]
    cluster = billed(
        node("n"), *(pod(name, namespace=name) for name in ("asr", "moving", "nobody")), budgets=budgets
    )
    assert set(cluster.first.bindings) == {"asr", "nobody"}
    assert cluster.apply(time=at("14:59:59") + DAY).bindings == {}
    assert cluster.advance(1).bindings == {"moving": "n"}
