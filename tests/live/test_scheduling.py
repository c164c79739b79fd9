"""One `slotstream run --mode bind` on a real API server, with only the permissions that the manual lists."""

import asyncio
import json
from collections import Counter

import pytest

from streams.connector import KubeClient
from streams.connector.client.discovery import Served
from streams.connector.client.permissions import lease_permissions, needed_permissions
from streams.kube.kinds import KINDS
from streams.kubetypes.storage import SELECTED_NODE
from tests.support.connector import eventually, running
from tests.support.servers.kafka import Running
from tests.support.servers.kubernetes import (
    disruption_budget,
    events_of,
    node_of,
    refuse_bindings,
    restricted_kubeconfig,
    scheduled_condition,
)
from tools.stack.kubelets import Kubelets
from tools.stack.manifests import VOLCANO, gang, manifest, node, pod, volcano_definitions

LEASE = "system-slotstream"


@pytest.fixture(scope="module")
def scheduler(kubernetes_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    kubernetes_server.install(*volcano_definitions())
    needed = [
        *lease_permissions("kube-system", LEASE, "bind"),
        *(
            each
            for status in (True, False)
            for each in needed_permissions("bind", dict.fromkeys(KINDS, Served("", status)))
        ),
    ]
    rules = [
        {"verbs": [each.verb], "apiGroups": [each.group], "resources": [each.resource]} for each in needed
    ]
    kubeconfig = restricted_kubeconfig(kubernetes_server, folder / "kubeconfig", rules)
    (folder / "config.json").write_text(json.dumps({"kubernetes": {"leaseName": LEASE}}))
    options = ["--kubeconfig", kubeconfig, "--config", folder / "config.json", "--data", folder / "data"]
    with Running("scheduler", ["--mode", "bind", *options], folder) as process:
        process.wait_until_ready()
        yield process
        assert process.stop() == 0
        assert "forbidden" not in process.log.read_text()


@pytest.fixture
async def until(kube, scheduler):
    """Waits for a probe to hold, while kubelets run."""

    async def wait(probe):
        try:
            return await eventually(probe)
        finally:
            scheduler.check()

    async with KubeClient(kube.kubeconfig) as client, running(Kubelets(client).run()):
        yield wait


def phase(kube, created):
    return kube.get(created).get("status", {}).get("phase")


def reason(kube, waiting):
    return scheduled_condition(kube, waiting).get("reason")


def message(kube, waiting):
    return scheduled_condition(kube, waiting).get("message", "")


def urgent_class(kube):
    kube.create(manifest("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=1000))


async def test_a_podgroup_is_admitted_with_no_pods_or_nodes_and_followed_to_its_end(kube, until):
    queue = kube.create(manifest(VOLCANO, "Queue", "lab", spec={"weight": 1}))
    spec = {"minMember": 2, "queue": "lab", "minResources": {"nvidia.com/gpu": "16"}}
    group = kube.create(manifest(VOLCANO, "PodGroup", "train", spec=spec))
    await until(lambda: phase(kube, group) == "Inqueue")

    marks = {"scheduling.k8s.io/group-name": "train"}
    members = [kube.create(pod(f"train-{index}", gpus=8, annotations=marks)) for index in range(2)]
    kube.create(node("a"))
    await until(lambda: all(reason(kube, each) == "Unschedulable" for each in members))
    await until(lambda: all(events_of(kube, each, "FailedScheduling") for each in members))
    assert not any(node_of(kube, each) for each in members)

    kube.create(node("b"))
    await until(lambda: kube.get(group)["status"].get("running") == 2 and phase(kube, group) == "Running")
    assert {node_of(kube, each) for each in members} == {"a", "b"}
    await until(lambda: all(events_of(kube, each, "Scheduled") for each in members))
    await until(lambda: kube.get(queue).get("status", {}).get("allocated", {}).get("nvidia.com/gpu") == "16")
    await until(lambda: kube.get(queue)["status"].get("running") == 1)
    assert "state" not in kube.get(queue)["status"]  # It is left to Volcano's controller.

    for each in members:
        kube.patch(each, {"status": {"phase": "Succeeded"}}, "status")
    await until(lambda: phase(kube, group) == "Completed")


async def test_a_wait_that_new_nodes_would_not_end_does_not_wake_autoscalers(kube, until):
    lost = kube.create(pod("lost", annotations={"slotstream/queue": "nowhere"}))
    assert "nowhere" in await until(lambda: message(kube, lost))
    assert reason(kube, lost) != "Unschedulable"


async def test_preemption_waits_for_a_disruption_budget_and_then_takes_the_whole_gang(kube, until):
    kube.create(node("a"))
    urgent_class(kube)
    budget = disruption_budget(kube, {"app": "low"}, allowed=0)
    victims = [kube.create(each) for each in gang("low", 2, gpus=4, labels={"app": "low"})]
    await until(lambda: all(phase(kube, each) == "Running" for each in victims))

    urgent = kube.create(pod("urgent", gpus=8, priorityClassName="urgent"))
    await until(lambda: reason(kube, urgent))
    assert not any("deletionTimestamp" in kube.get(each)["metadata"] for each in victims)

    kube.patch(budget, {"status": {"disruptionsAllowed": 2, "currentHealthy": 3}}, "status")
    assert await until(lambda: node_of(kube, urgent)) == "a"
    assert [kube.get(each) for each in victims] == [None, None]
    assert kube.get(budget)["status"]["disruptionsAllowed"] == 0
    for victim in victims:
        assert (
            "default/urgent" in (await until(lambda victim=victim: events_of(kube, victim, "Preempted")))[0]
        )


async def test_a_pod_is_nominated_and_not_bound_while_its_victim_is_terminating(kube, scheduler):
    kube.create(node("a"))
    urgent_class(kube)
    victim = kube.create(pod("slow-to-stop", gpus=8))
    await eventually(lambda: node_of(kube, victim))
    urgent = kube.create(pod("next", gpus=8, priorityClassName="urgent"))
    await eventually(lambda: kube.get(urgent)["status"].get("nominatedNodeName") == "a")
    await eventually(lambda: "deletionTimestamp" in kube.get(victim)["metadata"])
    assert node_of(kube, urgent) is None
    kube.delete(victim)
    await eventually(lambda: node_of(kube, urgent))


async def test_a_volume_is_provisioned_in_an_allowed_zone_before_the_gang_is_bound(kube, until):
    zone = "topology.kubernetes.io/zone"
    for name in ("east", "west"):
        kube.create(node(name, labels={zone: name}))
    topologies = [{"matchLabelExpressions": [{"key": zone, "values": ["west"]}]}]
    late = {"provisioner": "disks.example.com", "volumeBindingMode": "WaitForFirstConsumer"}
    kube.create(manifest("storage.k8s.io/v1", "StorageClass", "zonal", allowedTopologies=topologies, **late))
    shared = {"accessModes": ["ReadWriteOnce"], "storageClassName": "zonal"}
    size = {"storage": "1Gi"}
    claim = kube.create(
        manifest("v1", "PersistentVolumeClaim", "data", spec=shared | {"resources": {"requests": size}})
    )
    reader, mate = gang("reader", 2)
    reader["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    members = [kube.create(reader), kube.create(mate)]

    assert (
        await until(lambda: kube.get(claim)["metadata"].get("annotations", {}).get(SELECTED_NODE)) == "west"
    )
    assert not any(node_of(kube, each) for each in members)

    disk = {"capacity": size, "csi": {"driver": "disks.example.com", "volumeHandle": "1"}}
    kube.create(manifest("v1", "PersistentVolume", "disk", spec=shared | disk))
    completed = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    kube.patch(claim, {"metadata": completed, "spec": {"volumeName": "disk"}})
    kube.patch(claim, {"status": {"phase": "Bound"}}, "status")
    await until(lambda: all(node_of(kube, each) for each in members))
    assert node_of(kube, reader) == "west"


async def test_shares_nodes_with_kube_scheduler(kube, until):
    for name in "ab":
        kube.create(node(name))
    with kube.scheduler():
        first = kube.create(pod("theirs-first", gpus=6, schedulerName="default-scheduler"))
        await until(lambda: node_of(kube, first))
        ours = [kube.create(each) for each in gang("ours", 2, gpus=4)]
        await until(lambda: all(node_of(kube, each) for each in ours))
        theirs = kube.create(pod("theirs-waiting", gpus=4, schedulerName="default-scheduler"))
        waiting = kube.create(pod("ours-waiting", gpus=4))
        await until(lambda: reason(kube, theirs) == reason(kube, waiting) == "Unschedulable")
        small = kube.create(pod("ours-small", gpus=2))
        assert await until(lambda: node_of(kube, small)) == node_of(kube, first)
    held = Counter()
    for each in kube.items("v1", "Pod"):
        held[each["spec"].get("nodeName")] += int(
            each["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"]
        )
    assert held == {"a": 8, "b": 8, None: 8}
    writers = {entry["manager"] for entry in kube.get(theirs)["metadata"]["managedFields"]}
    assert "slotstream" not in writers


async def test_a_pod_whose_bindings_are_refused_backs_off_and_blocks_nobody(kube, until, scheduler):
    """https://github.com/kai-scheduler/KAI-Scheduler/issues/2075"""
    older = kube.create(pod("refused", gpus=4))
    await asyncio.to_thread(refuse_bindings, kube, older)
    valid = kube.create(pod("valid", gpus=4))
    kube.create(node("a", gpus=4))
    assert await until(lambda: node_of(kube, valid)) == "a"
    await until(lambda: any("not on my watch" in said for said in events_of(kube, older, "FailedScheduling")))
    assert (node_of(kube, older), events_of(kube, older, "Scheduled")) == (None, [])

    def billed():
        rows = json.loads(scheduler.get("/api/v1/usage?by=job")[1])["rows"]
        return {row["key"] for row in rows}

    await until(lambda: "default/valid" in billed())
    assert "default/refused" not in billed()


async def test_a_shared_gpu_is_chosen_by_the_binding_itself(kube, until):
    kube.create(node("a", gpus=0, resources={"aliyun.com/gpu-mem": "32", "aliyun.com/gpu-count": "2"}))
    pods = [
        kube.create(pod(f"share-{index}", gpus=0, resources={"aliyun.com/gpu-mem": "10"}))
        for index in range(3)
    ]
    await until(
        lambda: [scheduled_condition(kube, each).get("status") for each in pods] == ["True", "True", "False"]
    )
    marks = [kube.get(each)["metadata"]["annotations"] for each in pods[:2]]
    assert {each["ALIYUN_COM_GPU_MEM_IDX"] for each in marks} == {"0", "1"}
    assert {(each["ALIYUN_COM_GPU_MEM_POD"], each["ALIYUN_COM_GPU_MEM_ASSIGNED"]) for each in marks} == {
        ("10", "false")
    }
