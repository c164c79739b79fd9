"""What `explain`, `events`, `top queue` and `config check` say of controls and limits."""

import json
from dataclasses import replace

import msgspec
import pytest

from streams.access.scope import Scope, Viewer
from streams.access.scoped_warehouse import ScopedWarehouse
from streams.answers.explanations import explain_job
from streams.reports.events import EventFeed
from streams.reports.jobs import find_job
from streams.reports.queues import list_queues
from streams.runtime.config_check.facts import read_history
from streams.runtime.config_check.rules import check_settings
from streams.settings import Settings
from streams.warehouse.queries.jobs import JobFilter
from tests.support.builders import bound, node, pod, stamp
from tests.support.controls import bumps, held, maintained, released
from tests.support.scenario import Scenario
from tests.support.warehouse import store_billing

TEAMS = {"teams": [{"name": "vision", "namespaces": ["ml"]}, {"name": "secret", "namespaces": ["hidden"]}]}


@pytest.fixture
def report(warehouse, data_folder, cli):
    def run(cluster, *arguments):
        cluster.advance(5)
        warehouse.store(cluster.records, cluster.events)
        return cli(*arguments, "--data", data_folder)

    return run


def test_explain_shows_each_control_with_its_author_and_reason(report):
    cluster = Scenario(node("n"), bound(pod("running", 8), "n"), held(pod("train")))
    cluster.apply(released(pod("train"), "08:01"), time="08:01")
    cluster.apply(bumps("ml/train", time="08:02"), maintained(node("n")), time="08:02")

    text = report(cluster, "explain", "ml/train")
    assert f"Held:           at {stamp('08:00')}, by alice: wrong data" in text
    assert f"Released:       at {stamp('08:01')}, by bob: mended" in text
    assert f"Bumped:         at {stamp('08:02')}, by root: deadline" in text
    assert "(planned by root: firmware)" in text
    warning = f"eviction is due at {stamp('10:00')} for Maintenance (planned by root: firmware)"
    assert warning in report(cluster, "explain", "ml/running")
    assert "Node/n" in report(cluster, "events", "--type", "maintenance")
    cluster.apply(node("n"))
    assert "Warning" not in report(cluster, "explain", "ml/running")


@pytest.mark.parametrize("mode", ["bind", "shadow"])
def test_an_eviction_says_for_whom_and_whether_it_was_real(report, warehouse, mode):
    cluster = Scenario(node("n"), bound(pod("low", 8), "n"), pod("high", priority=9), mode=mode)
    text, listed = report(cluster, "explain", "ml/low"), report(cluster, "events", "--type", "preempted")
    job = json.loads(report(cluster, "explain", "ml/low", "-o", "json"))

    assert "low on n for ml/high: Preempted" in text
    in_shadow = ["Preempted:  " not in text, "Would evict:" in text, "not carried out" in listed]
    assert in_shadow == [mode == "shadow"] * 3
    assert (job["preemptions"], job["shadowPreemptions"]) == ((1, 0) if mode == "bind" else (0, 1))
    [row] = warehouse.query("SELECT preemptions, shadow_preemptions FROM jobs WHERE job = 'low'")
    assert tuple(row.values()) == (job["preemptions"], job["shadowPreemptions"])


def test_top_queue_leaves_out_a_misspelt_queue_unless_it_holds_gpus(report):
    cluster = Scenario(node("n"), pod("typo", queue="visoin"), bound(pod("left", queue="deleted"), "n"))
    rows = [line.split()[:2] for line in report(cluster, "top", "queue").splitlines()[1:]]
    assert rows == [["default", "Open"], ["deleted", "NotFound"]]
    assert "QueueNotFound" in report(cluster, "explain", "ml/typo")


def test_a_team_sees_no_other_teams_budget_job_or_pod(report, warehouse):
    store_billing(warehouse, TEAMS | {"prices": [{"gpuHour": 1}]})
    foreign = bound(pod("foreign", namespace="hidden", schedulerName="other"), "m")
    cluster = Scenario(
        *(
            node("n"),
            maintained(node("m"), "08:00"),
            foreign,
            bound(pod("low", 8), "n", "07:00"),
            pod("next"),
        ),
        pod("high", 8, namespace="hidden", priority=9),
        budgets=[{"team": "*", "cost": 100}],
        config={"billing": TEAMS | {"prices": [{"gpuHour": 1}]}},
    )
    assert "the team secret" in report(cluster, "top", "queue")
    assert "secret" not in report(cluster, "explain", "ml/next")
    assert "hidden/foreign" in report(cluster, "events")

    scoped = ScopedWarehouse(warehouse, Scope(warehouse, Viewer("team", "vision")))
    jobs = [find_job(scoped, name, None) for name in ("ml/low", "ml/next")]
    seen = str(
        (jobs, [*map(explain_job, jobs)], list_queues(scoped, None), EventFeed(JobFilter()).last(scoped, 100))
    )
    assert "for another job" in seen
    assert "the team vision has used 8.0" in seen
    assert "secret" not in seen
    assert "hidden" not in seen


def test_config_check_finds_the_limits_and_budgets_that_have_no_effect(report, warehouse):
    store_billing(warehouse, TEAMS)
    report(Scenario(node("n"), bound(pod("p"), "n"), pod("q", namespace="hidden")), "top", "queue")

    def problems(**scheduling):
        settings = msgspec.convert({"scheduling": scheduling}, Settings)
        facts = replace(read_history(warehouse, None, settings), priority_classes={"high", "low"})
        return [each.setting for each in check_settings(settings, facts)]

    top = {
        "name": "top",
        "maxTime": "1h",
        "perUser": {"jobs": 2},
        "priorityClasses": ["low"],
        "borrowLimit": 4,
    }
    assert (
        problems(
            queues=[top, {**top, "name": "a", "parent": "top"}], budgets=[{"team": "vision", "gpuHours": 1}]
        )
        == []
    )
    child = {
        "name": "a",
        "parent": "top",
        "maxTime": "2h",
        "perUser": {"jobs": 3, "gpus": 3},
        "capability": {"gpus": 2},
    }
    child |= {"priorityClasses": ["lwo"], "borrowLimit": {"gpus": 3, "memroy": 1}}
    budgets = [{"team": "visoin", "gpuHours": 1}, {"queue": "a", "cost": 1}]
    assert sorted(problems(queues=[top, child], budgets=budgets)) == [
        *["queue a: borrowLimit"] * 2,
        "queue a: maxTime",
        "queue a: perUser.gpus",
        "queue a: perUser.jobs",
        *["queue a: priorityClasses"] * 2,
        "scheduling.budgets[0]",
        "scheduling.budgets[1]",
    ]


def test_a_replay_repeats_the_controls(cli, data_folder, tmp_path):
    objects = [
        maintained(node("a")),
        node("b"),
        held(pod("held", 8)),
        pod("older", 8),
        pod("last", 8),
        bumps("ml/last"),
    ]
    for each in objects:
        each["metadata"]["creationTimestamp"] = stamp("08:00")
    (tmp_path / "cluster.json").write_text(json.dumps({"kind": "List", "items": objects}))
    cli("replay", tmp_path / "cluster.json", "--mode", "shadow", "--data", data_folder)

    listed = json.loads(cli("events", "--data", data_folder, "-o", "json"))
    seen = {(each["subject"], each["type"].rpartition(".")[2]): each["data"] for each in listed}
    assert [
        seen[key]["author"] for key in (("ml/held", "held"), ("ml/last", "bumped"), ("Node/a", "maintenance"))
    ] == ["alice", "root", "root"]
    assert [
        (name, data["placements"][0]["node"]) for (name, kind), data in seen.items() if kind == "placed"
    ] == [("ml/last", "b")]
