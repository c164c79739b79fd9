import pytest

from streams.messages import events
from tests.support.builders import bound, gang, node, pod, terminating
from tests.support.constraints import (
    DRIVER,
    HOST,
    SELECTED_NODE,
    ZONE,
    bound_claim,
    capacity,
    claim,
    csi_node,
    mounts,
    reporting_driver,
    storage_class,
    volume,
)
from tests.support.scenario import Scenario

NODES = [node(name, labels={ZONE: name[0]}) for name in ("a0", "b0", "b1")]


def to_provision(outcome):
    return {each.pod: each.claims for event in outcome.of(events.Placed) for each in event.data.placements}


def user(name="user", gpus=1, **options):
    return pod(name, gpus, volumes=mounts("data"), **options)


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ([], "the claim data does not exist"),
        (bound_claim("data", "other"), "the claim data does not exist"),
        ([claim("data")], "not yet bound to a volume"),
        ([storage_class("fast", mode="Immediate"), claim("data", "fast")], "not yet bound to a volume"),
        ([claim("data", "fast")], "the storage class fast of the claim data does not exist"),
        ([storage_class("fast"), claim("data", "fast", volumeName="old")], "not yet bound to the volume old"),
        (
            [
                storage_class("fast"),
                claim("data", "fast"),
                volume("kept", claimRef={"namespace": "ml", "name": "data"}),
            ],
            "not yet bound to the volume kept",
        ),
        ([storage_class("fast"), claim("data", "fast", size="lots")], "cannot be read"),
        (bound_claim("data")[1:], "the volume ml-data of the claim data does not exist"),
        ([bound_claim("data")[1] | {"status": {"phase": "Lost"}}], "has lost its volume"),
        ([terminating(bound_claim("data")[1], "08:00")], "is being deleted"),
    ],
)
def test_pod_waits_until_its_claim_is_usable(objects, message):
    cluster = Scenario(NODES, objects)

    assert cluster.apply(user()).waiting == {"user": "VolumeNotReady"}
    assert message in cluster.last_wait("user").message

    ready = cluster.apply(bound_claim("data", on=(HOST, ["b1"])))
    assert (ready.bindings, to_provision(ready)) == ({"user": "b1"}, {"user": []})


@pytest.mark.parametrize(
    ("objects", "volumes", "message"),
    [
        (
            [storage_class("slow", "kubernetes.io/no-provisioner"), claim("data", "slow")],
            mounts("data"),
            "existing volume",
        ),
        ([storage_class("slow"), claim("data", "slow", selector={})], mounts("data"), "existing volume"),
        ([], [{"name": "disk", "gcePersistentDisk": {"pdName": "one"}}], "the volume disk names a disk"),
        ([], [{"name": "disk", "iscsi": {"iqn": "one"}}], "the volume disk names a disk"),
    ],
)
def test_what_is_not_implemented_waits_and_says_so(objects, volumes, message):
    cluster = Scenario(NODES, objects, volume("free", storageClassName="slow"))

    outcome = cluster.apply(pod("user", volumes=volumes))

    assert (outcome.bindings, outcome.waiting) == ({}, {"user": "Unsupported"})
    assert message in cluster.last_wait("user").message


def test_volumes_that_need_no_claim_are_no_obstacle():
    volumes = [
        {"name": kind.lower(), kind: {}} for kind in ("emptyDir", "hostPath", "nfs", "projected", "csi")
    ]

    assert Scenario(node("a")).apply(pod("user", volumes=volumes)).bindings == {"user": "a"}


def test_volume_released_by_a_former_claim_of_that_name_is_no_obstacle():
    former = volume("old", claimRef={"namespace": "ml", "name": "data", "uid": "former"})
    cluster = Scenario(node("a"), storage_class("fast"), claim("data", "fast"), former)

    assert to_provision(cluster.apply(user())) == {"user": ["data"]}


@pytest.mark.parametrize("lost", [0, 1], ids=["volume", "claim"])
def test_storage_lost_while_a_pod_waits_for_room_keeps_it_waiting(lost):
    cluster = Scenario(node("a"), bound_claim("data"), bound(pod("full", 8), "a"), user())

    cluster.delete(bound_claim("data")[lost])

    assert cluster.finish("full").bindings == {}
    assert cluster.last_wait("user").reason == "VolumeNotReady"
    assert cluster.apply(bound_claim("data")).bindings == {"user": "a"}


def test_large_pod_reserves_the_node_that_has_its_volume():
    cluster = Scenario(
        node("a"), node("b"), bound(pod("half", 4), "b"), bound_claim("data", on=(HOST, ["b"]))
    )
    cluster.apply(user(gpus=8))

    assert cluster.apply(pod("small"), time="08:01").bindings == {"small": "a"}
    assert cluster.finish("half").bindings == {"user": "b"}


def test_claim_is_provisioned_where_its_class_allows_and_has_capacity():
    offers = [
        capacity(name, "fast", {HOST: name}, capacity=size) for name, size in (("a0", "1Ti"), ("b0", "9Gi"))
    ]
    cluster = Scenario(NODES, storage_class("fast", zones=["b"]), reporting_driver(DRIVER), offers)

    assert cluster.apply(claim("data", "fast"), user()).bindings == {}
    assert "2 node(s) did not have enough free storage" in cluster.last_wait("user").message

    outcome = cluster.apply(capacity("b1", "fast", {HOST: "b1"}, capacity="10Gi"))
    assert (outcome.bindings, to_provision(outcome)) == ({"user": "b1"}, {"user": ["data"]})


def test_pod_follows_a_selected_node_until_the_provisioner_gives_it_up():
    selected = claim("data", "fast", annotations={SELECTED_NODE: "b0"})
    cluster = Scenario(NODES, storage_class("fast"), selected, bound(pod("full", 8), "b0"))

    assert cluster.apply(user()).bindings == {}
    assert cluster.apply(claim("data", "fast")).bindings == {"user": "a0"}


def test_each_member_has_its_own_ephemeral_claim():
    members = gang("train", 2, 8, volumes=[{"name": "scratch", "ephemeral": {}}])
    claims = [claim(f"train-{index}-scratch", "fast") for index in range(2)]
    cluster = Scenario(NODES, storage_class("fast"), claims, members)
    assert "was not created for this pod" in cluster.last_wait("train").message

    for each, owner in zip(claims, members, strict=True):
        each["metadata"]["ownerReferences"] = [{"uid": owner["metadata"]["uid"], "controller": True}]

    assert cluster.apply(claims[0]).bindings == {}
    assert to_provision(cluster.apply(claims[1])) == {f"train-{n}": [f"train-{n}-scratch"] for n in range(2)}


def test_members_that_share_a_single_node_claim_take_a_node_that_holds_them_all():
    cluster = Scenario(NODES, storage_class("fast"), claim("data", "fast"), bound(pod("half", 4), "a0"))

    outcome = cluster.apply(gang("train", 2, 4, volumes=mounts("data")))

    assert outcome.bindings == {"train-0": "b0", "train-1": "b0"}
    assert to_provision(outcome) == {"train-0": ["data"], "train-1": ["data"]}


@pytest.mark.parametrize(
    ("drivers", "keys", "nodes"),
    [({DRIVER: None}, None, {"a0", "b0"}), ({DRIVER: None}, [ZONE], {"b0", "b1"}), ({}, None, set())],
    ids=["everywhere", "zonal", "unknown"],
)
def test_members_that_share_a_many_node_claim_stay_within_its_drivers_topology(drivers, keys, nodes):
    installed = [csi_node(each["metadata"]["name"], drivers, keys) for each in NODES]
    cluster = Scenario(NODES, installed, storage_class("fast"), claim("data", "fast", mode="ReadWriteMany"))

    assert set(cluster.apply(gang("train", 2, 8, volumes=mounts("data"))).bindings.values()) == nodes


def test_another_job_waits_to_see_where_a_claim_in_flight_can_be_reached():
    installed = [csi_node(each["metadata"]["name"], {DRIVER: None}) for each in NODES]
    cluster = Scenario(NODES, installed, storage_class("fast"), claim("data", "fast", mode="ReadWriteMany"))

    assert cluster.apply(user("first", 8), user("second", 8)).bindings == {"first": "a0"}
    assert cluster.apply(bound_claim("data", mode="ReadWriteMany")).bindings == {"second": "b0"}


def test_read_write_once_pod_claim_passes_on_when_its_pod_has_gone():
    cluster = Scenario(NODES, bound_claim("data", mode="ReadWriteOncePod"))

    assert set(cluster.start(user("first"), user("second")).bindings) == {"first"}
    assert cluster.apply(terminating(cluster.pod("first"), "08:01")).bindings == {}
    assert set(cluster.delete("first").bindings) == {"second"}


def test_attach_limit_counts_tentative_pods_and_a_shared_volume_once():
    claims = [each for name in ("data", "own0", "own1", "own2") for each in bound_claim(name)]
    cluster = Scenario(node("a"), csi_node("a", {DRIVER: 3}), claims)

    outcome = cluster.start([pod(f"p{n}", volumes=mounts("data", f"own{n}")) for n in range(3)], user())

    assert set(outcome.bindings) == {"p0", "p1", "user"}
    assert "exceed max volume count" in cluster.last_wait("p2").message
    assert cluster.apply(csi_node("a", {DRIVER: 4})).bindings == {"p2": "a"}


def test_disk_named_by_another_schedulers_pod_takes_an_attachment():
    inline = bound(pod("other", volumes=[{"name": "disk", "awsElasticBlockStore": {}}]), "a")
    limits = [csi_node(name, {"ebs.csi.aws.com": 1}) for name in "ab"]
    cluster = Scenario(node("a"), node("b"), limits, inline, storage_class("gp2", "kubernetes.io/aws-ebs"))

    assert cluster.apply(claim("data", "gp2"), user()).bindings == {"user": "b"}
