"""Manifests in each GPU dialect, and a way to replay them."""

import json
from copy import deepcopy
from fractions import Fraction
from typing import NamedTuple

from tests.support.builders import manifest, stamp
from tools.stack import manifests
from tools.stack.manifests import GPU

MEMORY, COUNT, CORES = "aliyun.com/gpu-mem", "aliyun.com/gpu-count", "aliyun.com/gpu-core.percentage"
ALLOCATION = "scheduler.framework.gpushare.allocation"
INDEX = "ALIYUN_COM_GPU_MEM_IDX"
PRODUCT = "nvidia.com/gpu.product"
HAMI_REGISTER, HAMI_RECORD = "hami.io/node-nvidia-register", "hami.io/vgpu-devices-allocated"
DRA = "resource.k8s.io/v1"


def node(name, capacity, labels=None, annotations=None, allocatable=None):
    """`allocatable` holds only what differs from the capacity."""
    made = manifests.node(name, 0, labels)
    del made["status"]["capacity"][GPU]
    status = made["status"]
    status["capacity"] = status["capacity"] | {key: str(value) for key, value in capacity.items()}
    status["allocatable"] = status["capacity"] | {
        key: str(value) for key, value in (allocatable or {}).items()
    }
    made["metadata"] |= {"uid": f"node-{name}", "annotations": annotations or {}}
    return made


def pod(name, limits=None, annotations=None, on="n1", since="10:00", **options):
    """Running on a node since a time; with `on=None`, waiting."""
    resources = {key: str(value) for key, value in (limits or {}).items()}
    made = manifests.pod(name, 0, annotations=annotations, resources=resources, **options)
    made["metadata"] |= {"uid": f"uid-{name}", "creationTimestamp": stamp(since)}
    if on:
        made["spec"]["nodeName"] = on
        made["status"] = {
            "phase": "Running",
            "conditions": [{"type": "PodScheduled", "status": "True", "lastTransitionTime": stamp(since)}],
            "containerStatuses": [{"name": "main", "state": {"running": {"startedAt": stamp(since)}}}],
        }
    return made


def finished(running, time):
    done = deepcopy(running)
    state = {"terminated": {"finishedAt": stamp(time)}}
    done["status"] |= {"phase": "Succeeded", "containerStatuses": [{"name": "main", "state": state}]}
    return done


def sliced_node(name, cards, replicas, strategy="time-slicing", resource=GPU):
    labels = {
        PRODUCT: "Tesla-T4-SHARED" if resource == GPU else "Tesla-T4",
        "nvidia.com/gpu.count": str(cards),
        "nvidia.com/gpu.replicas": str(replicas),
        "nvidia.com/gpu.sharing-strategy": strategy,
    }
    return node(name, {resource: cards * replicas}, labels)


def mig_node(name, capacity, product="A100-SXM4-40GB", strategy="mixed", **labels):
    return node(name, capacity, {PRODUCT: product, "nvidia.com/mig.strategy": strategy, **labels})


def share_node(name, cards=4, memory=15, **options):
    return node(name, {MEMORY: cards * memory, COUNT: cards}, **options)


def hami_node(name, cards=2, unhealthy=()):
    register = [
        {
            "id": f"GPU-{index}",
            "index": index,
            "count": 10,
            "devmem": 16000,
            "devcore": 100,
            "type": "NVIDIA-Tesla T4",
        }
        | ({} if index in unhealthy else {"health": True})
        for index in range(cards)
    ]
    return node(name, {GPU: cards * 10}, annotations={HAMI_REGISTER: json.dumps(register)})


def vgpu_node(name, cards=2):
    register = "".join(f"GPU-{index},10,16000,NVIDIA-Tesla T4,true,hami-core:" for index in range(cards))
    capacity = {"volcano.sh/vgpu-number": cards * 10, "volcano.sh/vgpu-memory": cards * 16000}
    return node(name, capacity, annotations={"volcano.sh/node-vgpu-register": register})


def topology_node(name, cards=4):
    return node(name, {"aliyun.com/gpu": cards}, {"ack.node.gpu.schedule": "topology"})


def topology_map(name, cards=4, **data):
    indexes = range(cards)
    defaults = {
        "devices": json.dumps({str(index): "Healthy" for index in indexes}),
        "linkType": json.dumps([["N-A" if a == b else "NV2" for a in indexes] for b in indexes]),
        "bandwidth": json.dumps([[738.5 if a == b else 48.25 for a in indexes] for b in indexes]),
    }
    made = manifest("v1", "ConfigMap", f"gputopo-{name}", "kube-system", data=defaults | data)
    made["metadata"]["labels"] = {"ack.node.gpu.schedule": "topology", "nodename": name}
    return made


def device(name, memory="40Gi", counters=None, **attributes):
    attributes = {"productName": "NVIDIA A100-SXM4-40GB", **attributes}
    return {
        "name": name,
        "attributes": {key: {"string": value} for key, value in attributes.items()},
        "capacity": {"memory": {"value": memory}},
        "consumesCounters": [{"counterSet": counters}] if counters else [],
    }


def resource_slice(node_name, devices=None, name="gpus", driver="gpu.nvidia.com", generation=1):
    devices = devices or [device(f"gpu-{index}", uuid=f"GPU-{index}") for index in range(2)]
    pool = {"name": node_name, "generation": generation, "resourceSliceCount": 1}
    spec = {"driver": driver, "nodeName": node_name, "pool": pool, "devices": devices}
    return manifest(DRA, "ResourceSlice", f"{node_name}-{name}", spec=spec)


def claim(name, devices, holders, pool="n1", **result):
    results = [
        {"request": "gpu", "driver": "gpu.nvidia.com", "pool": pool, "device": d} | result for d in devices
    ]
    status = {
        "allocation": {"devices": {"results": results}},
        "reservedFor": [{"resource": "pods", "name": each, "uid": f"uid-{each}"} for each in holders],
    }
    return manifest(DRA, "ResourceClaim", name, "default", status=status)


def claiming_pod(name, claim_name, **options):
    return pod(name, resourceClaims=[{"name": "gpu", "resourceClaimName": claim_name}], **options)


def reservation_pod(group, **options):
    labels = {"runai-gpu-group": group}
    return pod(
        f"gpu-reservation-{group}", {GPU: 1}, namespace="kai-resource-reservation", labels=labels, **options
    )


class Dialect(NamedTuple):
    """A node with `total` physical GPUs, of which the pod `p` holds `gpus`."""

    objects: list
    pod: dict
    total: int
    gpus: Fraction


DIALECTS = {
    "whole": Dialect([node("n1", {GPU: 8})], pod("p", {GPU: 2}), 8, Fraction(2)),
    "other vendor": Dialect([node("n1", {"amd.com/gpu": 4})], pod("p", {"amd.com/gpu": 3}), 4, Fraction(3)),
    "amd partitions": Dialect(
        [node("n1", {"amd.com/gpu": 64}, {"amd.com/compute-memory-partition": "cpx_nps4"})],
        pod("p", {"amd.com/gpu": 2}),
        8,
        Fraction(1, 4),
    ),
    "mig single": Dialect(
        [mig_node("n1", {GPU: 56}, "A100-SXM4-40GB-MIG-1g.5gb", "single")],
        pod("p", {GPU: 3}),
        8,
        Fraction(3, 7),
    ),
    "mig mixed": Dialect(
        [mig_node("n1", {"nvidia.com/mig-3g.20gb": 16})],
        pod("p", {"nvidia.com/mig-3g.20gb": 1}),
        8,
        Fraction(3, 7),
    ),
    "time-slicing": Dialect([sliced_node("n1", 8, 20)], pod("p", {GPU: 1}), 8, Fraction(1, 20)),
    "mps": Dialect(
        [sliced_node("n1", 2, 5, "mps", f"{GPU}.shared")], pod("p", {f"{GPU}.shared": 1}), 2, Fraction(1, 5)
    ),
    "gpushare": Dialect([share_node("n1")], pod("p", {MEMORY: 5}, {INDEX: "3"}), 4, Fraction(1, 3)),
    "volcano gpushare": Dialect(
        [node("n1", {"volcano.sh/gpu-memory": 32000, "volcano.sh/gpu-number": 2})],
        pod("p", {"volcano.sh/gpu-memory": 4000}, {"volcano.sh/gpu-index": "1"}),
        2,
        Fraction(1, 4),
    ),
    "topology": Dialect(
        [topology_node("n1"), topology_map("n1")],
        pod("p", {"aliyun.com/gpu": 2}, {"topology.kubernetes.io/gpu-group": "2,3"}),
        4,
        Fraction(2),
    ),
    "hami": Dialect(
        [hami_node("n1")],
        pod(
            "p",
            {GPU: 2, "nvidia.com/gpumem": 6000},
            {HAMI_RECORD: "GPU-0,NVIDIA,6000,0:GPU-1,NVIDIA,6000,0:;"},
        ),
        2,
        Fraction(3, 4),
    ),
    "volcano vgpu": Dialect(
        [vgpu_node("n1")],
        pod(
            "p",
            {"volcano.sh/vgpu-number": 1, "volcano.sh/vgpu-memory": 2000},
            {"volcano.sh/vgpu-ids-new": "GPU-1,NVIDIA,2000,0:"},
        ),
        2,
        Fraction(1, 8),
    ),
    "kai": Dialect(
        [node("n1", {GPU: 2}), reservation_pod("a")],
        pod("p", {}, {"gpu-fraction": "0.46"}, labels={"runai-gpu-group": "a"}),
        2,
        Fraction(23, 50),
    ),
    "dra": Dialect(
        [node("n1", {}), resource_slice("n1"), claim("c", ["gpu-1"], ["p"])],
        claiming_pod("p", "c"),
        2,
        Fraction(1),
    ),
}


def replay(cli, data_folder, steps, *options):
    """`steps` maps a time of day to the objects seen then; `("DELETED", object)` is a deletion."""
    lines = []
    for time, events in steps.items():
        for event in events:
            change, found = event if isinstance(event, tuple) else ("MODIFIED", event)
            lines.append({"type": change, "object": found, "time": stamp(time)})
        if not events:
            lines.append({"time": stamp(time)})
    cli("replay", "-", "--data", data_folder, *options, stdin="\n".join(map(json.dumps, lines)))


def sample_cluster():
    """Like the cluster in Arena's manual: 9 GPUs, and 32 GiB held on a node that shares four 15 GiB cards."""
    master = node("master", {}, {"node-role.kubernetes.io/master": ""})
    master["status"]["addresses"] = [{"type": "InternalIP", "address": "192.168.7.182"}]
    labels = {PRODUCT: "Tesla-V100", "slotstream/pool": "batch", "node-role.kubernetes.io/worker": ""}
    spread = {ALLOCATION: json.dumps({"0": dict.fromkeys("0123", 2)})}
    return [
        share_node("shared"),
        topology_node("linked"),
        topology_map("linked"),
        node("plain", {GPU: 1}, labels),
        master,
        *(pod(f"spread-{index}", {MEMORY: 8}, spread, on="shared") for index in range(3)),
        pod("small", {MEMORY: 3}, {INDEX: "3"}, on="shared"),
        pod("large", {MEMORY: 5}, {ALLOCATION: '{"0":{"3":5}}'}, on="shared"),
        pod("dns", on="master"),
    ]
