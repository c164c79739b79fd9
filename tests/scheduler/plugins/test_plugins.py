import dataclasses
import sys
import types

import numpy as np
import pytest

from streams.engine import Engine
from streams.errors import InvalidInputError
from streams.messages.records import Shortfall
from streams.model import FitError
from streams.scheduler import Hooks, ValidateResult, Vote
from streams.scheduler.framework.wakeups import ClusterEvent
from streams.scheduler.pending.hints import HINTS
from streams.settings import Settings
from streams.yamlfile import read_yaml
from tests.support.builders import bound, node, pod, queue
from tests.support.scenario import Scenario

CORE = ["priority", "gang", "conformance", "predicates", "proportion"]


@pytest.fixture
def with_plugin(tmp_path, monkeypatch):
    """Builds a cluster whose first tier is another package's plugin, found through its entry point."""
    metadata = tmp_path / "acme-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: acme\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[slotstream.plugins]\nacme = acme:plugin\n")
    monkeypatch.syspath_prepend(tmp_path)

    def build(*manifests, **hooks):
        module = types.ModuleType("acme")
        module.plugin = lambda session, arguments: Hooks(**hooks)
        monkeypatch.setitem(sys.modules, "acme", module)
        return Scenario(*manifests, tiers=[["acme"], CORE])

    return build


def test_a_plugin_is_built_with_a_whole_session_that_it_cannot_change(with_plugin, monkeypatch):
    with_plugin()
    seen = {}

    def plugin(session, arguments):
        seen.update({field.name: getattr(session, field.name) for field in dataclasses.fields(session)})
        with pytest.raises(dataclasses.FrozenInstanceError):
            session.policy = None
        return Hooks(job_order=last_first)

    monkeypatch.setattr(sys.modules["acme"], "plugin", plugin)
    cluster = Scenario(pod("a"), pod("b"), tiers=[["acme"], CORE])

    assert None not in seen.values()
    assert seen["policy"].job_less(cluster.job("b"), cluster.job("a"))


def test_every_event_has_a_hint():
    assert set(HINTS) == set(ClusterEvent)


def last_first(first, second):
    return (first.name < second.name) - (first.name > second.name)


@pytest.mark.parametrize("point", ["job_order", "namespace_order", "queue_order"])
def test_an_order_hook_decides_who_goes_first(with_plugin, point):
    cluster = with_plugin(node("n", 1), queue("a"), queue("b"), **{point: last_first})
    pods = [pod(name, namespace=name, queue=name if point == "queue_order" else None) for name in "ab"]

    assert cluster.apply(pods).bindings == {"b": "n"}


def test_a_task_order_hook_picks_the_members_of_an_elastic_gang(with_plugin):
    marks = {"slotstream/gang": "g", "slotstream/gang-size": "2"}
    cluster = with_plugin(node("n", 2), task_order=last_first)

    assert set(cluster.apply([pod(name, annotations=marks) for name in "abc"]).bindings) == {"b", "c"}


@pytest.mark.parametrize(
    "hooks",
    [
        {"node_order": lambda task, each: each.name == "b"},
        {"batch_node_order": lambda task, nodes: {nodes[-1].name: 1}},
        {
            "node_map": lambda task, each: each.name == "a",
            "node_reduce": lambda task, raw: {name: -score for name, score in raw.items()},
        },
        {"node_preference": lambda shape, each: each.name == "b"},
        {"node_rule": lambda shape, each: "not here" * (each.name == "a")},
        {"load_score": lambda demand, rows, future: rows.astype(np.float64)},
    ],
    ids=lambda hooks: "+".join(hooks),
)
def test_a_node_hook_steers_placement(with_plugin, hooks):
    assert with_plugin(node("a"), node("b")).apply(pod("p")).bindings == {"p": "a"}
    assert with_plugin(node("a"), node("b"), **hooks).apply(pod("p")).bindings == {"p": "b"}


def test_a_predicate_refuses_one_pod_without_blocking_its_like(with_plugin):
    def predicate(task, each):
        if task.name == "banned":
            raise FitError(task, each.name, "no licence")

    cluster = with_plugin(node("n"), predicate=predicate)

    assert cluster.apply(pod("banned"), pod("fine")).bindings == {"fine": "n"}
    assert cluster.last_wait("banned").nodes == {"no licence": 1}


@pytest.mark.parametrize(
    ("point", "refusal", "consent", "reason"),
    [
        ("job_valid", ValidateResult(False, "Unpaid", "no budget code"), None, "Unpaid"),
        ("job_enqueueable", Vote.REJECT, Vote.ABSTAIN, "PluginRefused"),
        ("job_ready", False, True, "PluginRefused"),
        ("overused", True, False, "PluginRefused"),
        ("allocatable", Shortfall("licences", 1, 0), None, "QueueLimit"),
    ],
)
def test_a_job_waits_until_a_plugin_changes_its_mind(with_plugin, point, refusal, consent, reason):
    answer = [refusal]
    cluster = with_plugin(node("n"), **{point: lambda *arguments: answer[0]})

    assert cluster.apply(pod("p")).waiting == {"p": reason}
    answer[0] = consent
    assert cluster.advance(60).bindings == {"p": "n"}


@pytest.mark.parametrize(
    ("hooks", "queue_name"),
    [
        ({"preemptable": lambda task, candidates: []}, None),
        ({"job_starving": lambda job: False}, None),
        ({"job_pipelined": lambda job: Vote.REJECT}, None),
        ({"reclaimable": lambda task, candidates: []}, "q"),
        ({"preemptive": lambda job, charge: False}, "q"),
    ],
)
def test_any_plugin_can_veto_an_eviction(with_plugin, hooks, queue_name):
    def victims(**chosen):
        cluster = with_plugin(node("n"), queue("q"), bound(pod("low", 8), "n"), **chosen)
        return cluster.apply(pod("high", 4, priority=9, queue=queue_name)).victims

    assert (victims(), victims(**hooks)) == ({"low"}, set())


@pytest.mark.parametrize(
    ("weights", "scores"), [({}, [37.5, 75, 12.5]), ({"gpus": 10}, [89.58, 33.33, 22.92])]
)
def test_binpack_scores(weights, scores):
    binpack = {"name": "binpack", "arguments": {"resources": {"cpu": 1, "memory": 1, **weights}}}
    held = [bound(pod("x", 6, cpu=16, memory="64Gi"), "a"), bound(pod("y", 0, cpu=40, memory="160Gi"), "b")]
    cluster = Scenario([node(name, memory="256Gi") for name in "abc"], held, tiers=[[*CORE, binpack]])
    cluster.apply(pod("p", 2, cpu=8, memory="32Gi", schedulingGates=[{"name": "hold"}]))

    fit = cluster.engine.state.context.scheduler.session.fits.of(cluster.job("p").tasks["uid-p"].shape)

    assert fit.scores[:3] == pytest.approx(scores, abs=0.01)


@pytest.mark.parametrize(
    ("policy", "fault"),
    [
        ("actions: [allocate, shuffle]", r"line 2: scheduling\.actions\[1\]"),
        ("actions: [enqueue]", "must include allocate"),
        ("minRunTime: soon", r"line 2: scheduling\.minRunTime"),
        ("queus: []", "queus is not a known key: did you mean queues"),
        ("queues: [{name: a, weight: 0}]", r"queues\[0\]\.weight"),
        ("queues: [{name: a, capability: {gpus: lots}}]", r"queues\[0\]\.capability"),
        ("queues: [{name: a, parent: b}, {name: b, parent: a}]", "its own ancestor"),
        ("tiers: [[gang, predicates, sla]]", r"tiers\[0\]\[2\]: there is no plugin 'sla'"),
        ("tiers: [[gang, predicates, {name: binpack, arguments: {wieght: 2}}]]", r"tiers\[0\]\[2\].*wieght"),
        ("tiers: [[gang]]", "must include predicates"),
    ],
)
def test_an_invalid_policy_is_refused_with_the_key_at_fault(tmp_path, policy, fault):
    path = tmp_path / "policy.yaml"
    path.write_text(f"scheduling:\n  {policy}\n")

    with pytest.raises(InvalidInputError, match=fault):
        Engine("test", read_yaml(path, Settings), "shadow")


def test_a_job_reserves_no_node_that_a_predicate_refuses_it(with_plugin):
    def licensed(task, each):
        if task.name == "large" and "licensed" not in each.labels:
            raise FitError(task, each.name, "node(s) had no licence")

    nodes = [node("licensed", labels={"licensed": "yes"}), node("empty")]
    cluster = with_plugin(nodes, bound(pod("busy", 8), "licensed"), pod("large", 8), predicate=licensed)

    assert cluster.apply(pod("small")).bindings == {"small": "empty"}
