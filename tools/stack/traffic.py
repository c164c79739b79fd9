"""A small GPU cluster, and a steady stream of gangs that keeps it nearly full."""

import asyncio
import itertools
import random

from streams.connector import KubeClient, api_path
from tools.stack.admin import Admin, Manifest
from tools.stack.kubelets import SECONDS
from tools.stack.manifests import VOLCANO, gang, manifest, node, volcano_definitions

_POOLS = {"training": ("NVIDIA-H100-80GB-HBM3", 8), "research": ("NVIDIA-A100-SXM4-80GB", 4)}
_USERS = {"vision": ("alice", "bob"), "language": ("carol", "dan"), "speech": ("erin",)}
_PRIORITIES = {"batch": 0, "urgent": 1000}
# (pods, GPUs each), repeated by how common they are.
_SHAPES = ((1, 1), (1, 1), (1, 2), (1, 4), (2, 4), (4, 2), (2, 8), (4, 8))
_MEAN_SECONDS_BETWEEN_JOBS = 4
_MAX_WAITING_PODS = 20


def populate(cluster: Admin) -> None:
    """Create the CRDs, nodes, priority classes, namespaces and queues."""
    cluster.install(*volcano_definitions())
    for pool, (model, count) in _POOLS.items():
        labels = {"slotstream/pool": pool, "nvidia.com/gpu.product": model}
        for index in range(count):
            cluster.create(node(f"{pool}-{index}", labels=labels))
    for name, value in _PRIORITIES.items():
        cluster.create(manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value))
    for team, users in _USERS.items():
        cluster.create(manifest("v1", "Namespace", team))
        cluster.create(manifest(VOLCANO, "Queue", team, spec={"weight": len(users)}))


async def submit_gangs(client: KubeClient) -> None:
    """Submit gangs until cancelled, pausing while many pods wait."""
    rng = random.Random(1)
    waiting = {"fieldSelector": "spec.nodeName="}
    for number in itertools.count(1):
        while (
            len((await client.request("GET", api_path("v1", "pods"), query=waiting))["items"])
            > _MAX_WAITING_PODS
        ):
            await asyncio.sleep(_MEAN_SECONDS_BETWEEN_JOBS)
        for pod in _job(f"job-{number}", rng):
            await client.request("POST", api_path("v1", "pods", pod["metadata"]["namespace"]), pod)
        await asyncio.sleep(rng.expovariate(1 / _MEAN_SECONDS_BETWEEN_JOBS))


def _job(name: str, rng: random.Random) -> list[Manifest]:
    team = rng.choice(list(_USERS))
    size, gpus = rng.choice(_SHAPES)
    annotations = {
        "slotstream/user": rng.choice(_USERS[team]),
        "slotstream/queue": team,
        SECONDS: str(rng.randint(10, 60)),
    }
    priority = "urgent" if rng.random() < 0.1 else "batch"
    return gang(name, size, annotations, gpus=gpus, namespace=team, priorityClassName=priority)
