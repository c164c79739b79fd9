"""The demo's cluster: its nodes, queues, people and prices, and what breaks during the week."""

from collections.abc import Iterator
from copy import deepcopy

from msgspec.structs import replace

from streams.settings import Settings
from streams.settings.billing import BillingRules, BillingSettings, Price, Team
from streams.settings.scheduling import NamespaceSettings, QueueSettings, SchedulingSettings
from streams.settings.section import Duration
from streams.timestamps import DAY, HOUR
from streams.training.manifests.frameworks import Manifest

WEEK = 7 * DAY
DEMO_LABEL = "slotstream/demo"
"""On every node. Only a stored cluster that has it is ever replaced."""
GPU = "nvidia.com/gpu"
SHARED_GPU = "nvidia.com/gpu.shared"
GPU_MEMORY = "aliyun.com/gpu-mem"
SMALL_MIG, LARGE_MIG = "nvidia.com/mig-1g.5gb", "nvidia.com/mig-3g.20gb"
DEVICE_CLASS = "gpu.nvidia.com"
"""Also the name of its driver."""
_DRA = "resource.k8s.io/v1"

USERS = {
    "language": ("alice", "bashir", "chen"),
    "vision": ("dana", "emeka"),
    "speech": ("farah", "goran"),
    "product": ("hana", "ines"),
}
"""By namespace. Each namespace has a queue of its name."""
PRIORITIES = {"spare": -10, "normal": 0, "urgent": 100, "serving": 1000}

DEMO_SETTINGS = Settings(
    scheduling=SchedulingSettings(
        queues=(
            QueueSettings("research", weight=3),
            QueueSettings("language", "research", weight=3),
            QueueSettings("vision", "research", weight=2),
            QueueSettings("speech", "research", capability={"gpus": 12}),
            QueueSettings("product", guarantee={"gpus": 4}),
        ),
        namespaces={name: NamespaceSettings(default_queue=name) for name in USERS},
        min_run_time=Duration("20m"),
    ),
)


DEMO_TEAMS = (
    Team(name="foundation-models", namespaces=("language", "speech")),
    Team(name="perception", namespaces=("vision",)),
    Team(name="applications", namespaces=("product",)),
)


def demo_billing(cluster: str) -> BillingSettings:
    prices = {"h100": 4.2, "a100": 2.1, "mig": 1.6, "dra": 1.1, "serving": 0.7, "notebooks": 0.4}
    return BillingSettings(
        prices=tuple(Price(gpu_hour=price, pool=pool, cluster=cluster) for pool, price in prices.items()),
        teams=DEMO_TEAMS,
    )


def is_demo_billing(rules: BillingRules) -> bool:
    """Whether the rules hold nothing but what the demo made up."""
    made_up = demo_billing(rules.prices[0].cluster or "").over(BillingRules()) if rules.prices else None
    return made_up is not None and rules in (made_up, replace(made_up, teams=()))


def cluster_changes() -> Iterator[tuple[int, Manifest]]:
    """Yield each version of the namespaces, nodes and devices, with its time from the start of the week."""
    nodes = {node["metadata"]["name"]: node for node in _nodes()}
    for name in USERS:
        yield 0, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
    for node in nodes.values():
        yield 0, node
    for each in _devices("dra-1"):
        yield 0, each

    yield 2 * DAY + 3 * HOUR, nodes["h100-4"] | {"spec": {"unschedulable": True}}
    yield 2 * DAY + 17 * HOUR, nodes["h100-4"]
    one_card_lost = deepcopy(nodes["a100-3"])
    one_card_lost["status"]["allocatable"][GPU] = "7"
    yield 4 * DAY + 12 * HOUR, one_card_lost
    yield WEEK - 5 * HOUR, nodes["a100-4"] | {"spec": {"unschedulable": True}}


def _nodes() -> Iterator[Manifest]:
    mig = {"mig.strategy": "mixed", "gpu.count": "4"}
    sliced = {"gpu.sharing-strategy": "time-slicing", "gpu.replicas": "4", "gpu.count": "4"}
    pools: list[tuple[str, int, str, int, dict[str, int], dict[str, str]]] = [
        ("h100", 4, "NVIDIA-H100-80GB-HBM3", 192, {GPU: 8}, {"gpu.count": "8"}),
        ("a100", 4, "NVIDIA-A100-SXM4-80GB", 128, {GPU: 8}, {"gpu.count": "8"}),
        ("mig", 1, "NVIDIA-A100-SXM4-40GB", 64, {SMALL_MIG: 14, LARGE_MIG: 4}, mig),
        ("serving", 2, "NVIDIA-L4", 48, {SHARED_GPU: 16}, sliced),
        ("notebooks", 1, "Tesla-T4", 48, {GPU_MEMORY: 60, "aliyun.com/gpu-count": 4}, {}),
        ("system", 1, "", 16, {}, {}),
        ("dra", 1, "NVIDIA-L40S", 64, {}, {}),
    ]
    for subnet, (pool, count, model, cpus, gpus, discovered) in enumerate(pools, start=1):
        features = {
            f"nvidia.com/{key}": value for key, value in {"gpu.product": model, **discovered}.items() if value
        }
        role = "worker" if model else "control-plane"
        labels = {
            DEMO_LABEL: "true",
            "slotstream/pool": pool,
            f"node-role.kubernetes.io/{role}": "",
            **features,
        }
        amounts = {"cpu": cpus, "memory": f"{cpus * 8}Gi", "pods": 110, **gpus}
        for number in range(1, count + 1):
            yield {
                "apiVersion": "v1",
                "kind": "Node",
                "metadata": {"name": f"{pool}-{number}", "labels": labels},
                "status": {
                    "capacity": {name: str(amount) for name, amount in amounts.items()},
                    "allocatable": {name: str(amount) for name, amount in amounts.items()},
                    "conditions": [{"type": "Ready", "status": "True"}],
                    "addresses": [{"type": "InternalIP", "address": f"10.0.{subnet}.{number}"}],
                },
            }


def _devices(node: str) -> Iterator[Manifest]:
    """Yield what NVIDIA's DRA driver publishes for a node of four cards."""
    selector = f"device.driver == '{DEVICE_CLASS}' && device.attributes['{DEVICE_CLASS}'].type == 'gpu'"
    card = {
        "attributes": {"type": {"string": "gpu"}, "productName": {"string": "NVIDIA L40S"}},
        "capacity": {"memory": {"value": "48Gi"}},
    }
    pool = {
        "driver": DEVICE_CLASS,
        "nodeName": node,
        "pool": {"name": node, "generation": 1, "resourceSliceCount": 1},
        "devices": [{"name": f"gpu-{index}", **card} for index in range(4)],
    }
    for kind, name, spec in (
        ("DeviceClass", DEVICE_CLASS, {"selectors": [{"cel": {"expression": selector}}]}),
        ("ResourceSlice", node, pool),
    ):
        yield {"apiVersion": _DRA, "kind": kind, "metadata": {"name": name}, "spec": spec}
