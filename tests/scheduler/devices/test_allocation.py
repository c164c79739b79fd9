"""The rules of allocation. The first three tests are cases that were run against kube-scheduler 1.34.3."""

from collections import Counter

import pytest

from streams.kube.kinds import kind_of
from streams.kube.pruning import Pruner
from streams.messages import events, frames
from streams.settings import Settings
from streams.timestamps import MINUTE, parse_time
from tests.support import devices as d
from tests.support.builders import GPU, bound, gang, manifest, node, pod
from tests.support.devices import claimant, exactly, given
from tests.support.scenario import Scenario


def cluster_of(*slices, nodes=("n1",), **options):
    return Scenario([node(name, 0) for name in nodes], d.device_class(), *slices, **options)


def test_constraints_all_and_first_available():
    devices = [d.device(f"gpu-{i}", {d.PCIE_ROOT: root}) for i, root in enumerate("abba")]
    cluster = cluster_of(d.resource_slice("n1", devices))
    pair = claimant("pair", exactly(2), constraints=[{"matchAttribute": d.PCIE_ROOT}])
    assert given(d.start(cluster, pair)) == {"pair": ["gpu-0", "gpu-3"]}
    assert cluster.apply(claimant("all", exactly("All"))).waiting == {"all": "NotEnoughResources"}
    assert "too few free devices" in cluster.last_wait("all").message
    either = d.first_available("g", exactly(4, name="four"), exactly(2, name="two"))
    cluster.delete("all")
    (allocation,) = d.placements(cluster.apply(claimant("p", either)))["p"].resource_claims
    assert [(r.request, r.device) for r in allocation.results] == [("g/two", "gpu-1"), ("g/two", "gpu-2")]
    assert allocation.node_selector.node_selector_terms[0].match_fields[0].values == ["n1"]


def test_partitions_share_counters():
    profiles = {name: d.PROFILES[name] for name in ("3g.20gb", "4g.20gb", "7g.40gb")}
    cluster = cluster_of(d.mig_cards("n1", 1, profiles))
    both = claimant("p", d.mig("3g.20gb", "three"), d.mig("4g.20gb", "four"))
    assert given(d.start(cluster, both)) == {"p": ["gpu-0-3g-4", "gpu-0-4g-0"]}
    assert cluster.apply(claimant("whole", d.mig("7g.40gb"))).waiting == {"whole": "NotEnoughResources"}


def test_consumable_capacity_is_rounded_up_and_counted_once():
    policy = {"default": "4Gi", "validRange": {"min": "4Gi", "step": "4Gi"}}
    capacity = {"memory": {"value": "40Gi", "requestPolicy": policy}}
    cluster = cluster_of(
        d.resource_slice("n1", [d.device("gpu", allowMultipleAllocations=True, capacity=capacity)])
    )
    consumed = []
    for name, amount in (("a", "10Gi"), ("b", "25Gi"), ("c", "1Gi")):
        outcome = d.start(cluster, claimant(name, exactly(capacity={"requests": {"memory": amount}})))
        consumed += [
            each.resource_claims[0].results[0].consumed_capacity for each in d.placements(outcome).values()
        ]
    assert consumed == [{"memory": "12Gi"}, {"memory": "28Gi"}]


def test_small_partitions_leave_the_large_ones_free():
    cluster = cluster_of(d.mig_cards("n1", 2), d.mig_cards("n2", 2), nodes=("n1", "n2"))
    profiles = ["1g.5gb", "2g.10gb", "4g.20gb", *["7g.40gb"] * 3]
    for index, profile in enumerate(profiles):
        assert d.start(cluster, claimant(f"p{index}", d.mig(profile))).bindings, profile


def test_taints_and_rules_bar_a_device_unless_the_request_tolerates_them():
    taint = {"key": "xid", "effect": "NoSchedule"}
    rule = manifest(d.API, "DeviceTaintRule", "r", spec={"deviceSelector": {"device": "b"}, "taint": taint})
    cluster = cluster_of(d.resource_slice("n1", [d.device("a", taints=[taint]), d.device("b")]), rule)
    assert cluster.apply(claimant("p")).waiting == {"p": "NoMatchingNodes"}
    tolerant = claimant("t", exactly(tolerations=[{"key": "xid", "operator": "Exists"}]))
    assert given(cluster.apply(tolerant)) == {"t": ["a"]}
    assert given(cluster.delete(rule)) == {"p": ["b"]}


def test_a_pool_for_many_nodes_is_given_away_once():
    rack = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "In", "values": ["a"]}]}]}
    nodes = [node("n1", 0), *(node(name, 0, labels={"rack": "a"}) for name in ("n2", "n3"))]
    cluster = Scenario(
        nodes, d.device_class(), d.resource_slice("rack", [d.device("fpga")], nodeSelector=rack)
    )
    outcome = d.start(cluster, claimant("a"), claimant("b", nodeSelector={"kubernetes.io/hostname": "n3"}))
    assert outcome.bindings == {"a": "n2"}
    assert d.written_claims(cluster, outcome)[0]["status"]["allocation"]["nodeSelector"] == rack
    cluster.delete("a")
    assert cluster.apply(d.cleared(cluster, "a")).bindings == {"b": "n3"}


def test_a_gang_gets_one_allocation_of_a_shared_claim_where_all_of_it_fits():
    nodes = node("small", 0, cpu=2), node("large", 0, cpu=4)
    cluster = Scenario(*nodes, d.device_class(), d.cards("small", 1), d.cards("large", 2))
    outcome = d.start(cluster, d.claim("c"), gang("g", 3, 0, cpu=1, **d.naming("c")))
    assert set(outcome.bindings.values()) == {"large"}
    assert list(given(outcome).values()) == [["gpu-0"]] * 3
    late = cluster.apply(pod("late", 0, **d.naming("c")))
    assert (late.bindings, given(late)) == ({"late": "large"}, {"late": []})


def test_a_gang_that_does_not_fit_keeps_no_device():
    cluster = cluster_of(d.cards("n1", 3), actions=["enqueue", "allocate"])
    d.start(cluster, claimant("first"))
    assert not cluster.apply(d.gang_with_claims("g", 3)).bindings
    assert given(cluster.apply(claimant("p", exactly(2)))) == {"p": ["gpu-1", "gpu-2"]}


def test_a_claim_from_a_template_must_exist_and_belong_to_the_pod():
    cluster = cluster_of(d.cards("n1", 1))
    made = pod("p", 0, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "one"}])
    assert cluster.apply(made).waiting == {"p": "ResourceClaimNotReady"}
    made["status"]["resourceClaimStatuses"] = [{"name": "gpu", "resourceClaimName": "p-gpu"}]
    own = d.claim("p-gpu")
    assert not cluster.apply(made, own).bindings
    own["metadata"]["ownerReferences"] = [{"kind": "Pod", "uid": "uid-p", "controller": True}]
    assert given(cluster.apply(own)) == {"p": ["gpu-0"]}


def test_extended_resources_get_a_claim_only_where_no_device_plugin_serves_them():
    cluster = Scenario(node("plugin", 2), node("dra", 0), d.cards("dra", 3))
    outcome = cluster.start(pod("a", 2), pod("b", 2, cpu=1, memory="1Gi"), pod("c", 2))
    assert outcome.bindings == {"a": "plugin"}
    outcome = cluster.apply(d.device_class(extendedResourceName=GPU))
    assert given(outcome) == {"b": ["gpu-0", "gpu-1"]}
    (made,) = d.placements(outcome)["b"].resource_claims
    assert (made.name, made.uid) == ("", "")
    assert made.extended_requests == [events.ExtendedRequest("container-0-request-2", "main", GPU, "gpu", 2)]
    assert given(cluster.finish("a")) == {"c": []}
    implicit = pod("i", 0, resources={"deviceclass.resource.kubernetes.io/gpu": 1})
    assert given(cluster.apply(implicit)) == {"i": ["gpu-2"]}


@pytest.mark.parametrize(("restart_policy", "devices"), [("", 2), ("Always", 3)])
def test_an_init_container_uses_the_devices_of_a_later_one_and_a_sidecar_does_not(restart_policy, devices):
    cluster = Scenario(node("n1", 0), d.cards("n1", devices), d.device_class(extendedResourceName=GPU))
    first = {"name": "first", "restartPolicy": restart_policy, "resources": {"limits": {GPU: "1"}}}
    (made,) = d.placements(cluster.apply(pod("p", 2, initContainers=[first])))["p"].resource_claims
    served = Counter(each.request for each in made.results)
    assert served.total() == devices
    assert {each.container: served[each.request] for each in made.extended_requests} == {
        "first": 1 if restart_policy else 2,
        "main": 2,
    }


def test_devices_with_binding_conditions_come_last_and_get_time():
    slow = d.device("slow", bindingConditions=["Attached"], bindingFailureConditions=["Failed"])
    cluster = cluster_of(d.resource_slice("n1", [slow, d.device("quick")]))
    outcome = cluster.apply(claimant("a"), claimant("b"))
    assert given(outcome) == {"a": ["quick"], "b": ["slow"]}
    assert [parse_time(e.data.expires) > cluster.now + 10 * MINUTE for e in outcome.of(events.Placed)] == [
        False,
        True,
    ]


def test_admin_access_takes_nothing():
    cluster = cluster_of(d.cards("n1", 1))
    for name, request in (
        ("a", exactly(adminAccess=True)),
        ("p", exactly()),
        ("b", exactly(adminAccess=True)),
    ):
        assert given(d.start(cluster, claimant(name, request))) == {name: ["gpu-0"]}


def test_a_refused_binding_frees_the_devices():
    cluster = cluster_of(d.cards("n1", 1))
    (placed,) = cluster.apply(claimant("a"), claimant("b")).of(events.Placed)
    refusal = frames.BindResult(placed.id, [frames.Refusal("uid-a", "no")])
    assert given(cluster.send(refusal)) == {"b": ["gpu-0"]}


@pytest.mark.parametrize("restarts", [False, True])
def test_a_device_stays_taken_while_the_watch_of_claims_lags(restarts):
    cluster = cluster_of(d.cards("n1", 2))
    first = cluster.start(claimant("a"))
    if restarts:
        cluster.restart()
    second = given(cluster.apply(claimant("b"))) | given(cluster.apply(d.written_claims(cluster, first)))
    assert (given(first), second) == ({"a": ["gpu-0"]}, {"b": ["gpu-1"]})


def test_a_pod_bound_without_its_claim_closes_its_node_only_for_a_while():
    own, stray = claimant("stray")
    cluster = cluster_of(d.cards("n1", 1), own, bound(stray, "n1", "08:00"))
    assert not cluster.apply(claimant("p")).bindings
    assert cluster.advance(61).bindings == {"p": "n1"}


def test_a_claim_written_before_a_restart_keeps_its_devices():
    cluster = cluster_of(d.cards("n1", 1))
    cluster.apply(d.written_claims(cluster, cluster.apply(claimant("b"))), claimant("a", priority=9))
    assert given(cluster.restart()) == {"b": []}


LIST = str(list(range(200)))


@pytest.mark.parametrize(
    ("request_", "reason", "message"),
    [
        (d.mig("1g.5gb"), "Unsupported", "profile"),
        (exactly(1, "sets.contains([1], [1])"), "Unsupported", "cannot be compiled"),
        (exactly(1, f"{LIST}.all(a, {LIST}.all(b, {LIST}.all(c, a + b + c >= 0)))"), "Unsupported", "budget"),
        (exactly(1, "true" + " " * 11_000), "Unsupported", "longer"),
        (exactly(33), "Unsupported", "more than 32"),
        (exactly(futureField=1), "Unsupported", "futureField"),
        (exactly(capacity={"requests": {"memory": "lots"}}), "Unsupported", "not a quantity"),
        (exactly(of="absent"), "ResourceClaimNotReady", "the DeviceClass absent does not exist"),
    ],
)
def test_a_bad_claim_holds_up_only_its_own_pod(request_, reason, message):
    cluster = cluster_of(d.cards("n1", 1))
    outcome = cluster.apply(claimant("bad", request_), claimant("good"))
    assert (outcome.waiting, outcome.bindings) == ({"bad": reason}, {"good": "n1"})
    assert message in cluster.last_wait("bad").message


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (d.resource_slice("n1", [d.device("a")], slices=2), "1 of its 2 slices"),
        (d.resource_slice("n1", [d.device("a")] * 2), "repeats the device a"),
        (d.resource_slice("n1", [d.device("a", consumesCounters=[{"counterSet": "x"}])]), "unknown counter"),
        (d.resource_slice("n1", [d.device("a", memory="lots")]), "not a quantity"),
    ],
)
def test_a_broken_pool_is_skipped_until_it_is_mended(broken, message):
    cluster = cluster_of(broken)
    assert not cluster.apply(claimant("p")).bindings
    assert message in cluster.last_wait("p").message
    assert cluster.apply(d.resource_slice("n1", [d.device("a")], name="new", generation=2)).bindings


def test_the_node_of_a_broken_pool_has_a_warning():
    cluster = cluster_of(d.resource_slice("n1", [d.device("a")], slices=2))
    assert "1 of its 2 slices" in str(cluster.cluster.nodes["n1"].gpus.details)


def test_a_search_gives_up():
    cluster = cluster_of(d.mig_cards("n1", 4))
    assert not cluster.apply(claimant("p", d.mig("1g.5gb", "a", 3), d.mig("3g.20gb", "b", 8))).bindings
    assert "the search gave up" in cluster.last_wait("p").message


def test_opaque_configuration_is_pruned():
    config = [{"opaque": {"driver": d.NVIDIA, "parameters": {"token": "secret"}}}]
    own = d.claim("c")
    own["spec"]["devices"]["config"] = config
    own["status"] = {
        "allocation": {"devices": {"config": config}},
        "devices": [{"data": {"token": "secret"}}],
    }
    for each in (own, d.device_class(config=config)):
        pruned = Pruner(Settings()).prune(kind_of(each["apiVersion"], each["kind"]), each)
        assert b"secret" not in pruned
        assert b"unknownFields" not in pruned
