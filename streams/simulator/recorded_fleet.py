"""Turns a cluster's recorded nodes into those of a fleet."""

from itertools import groupby
from operator import itemgetter

import orjson

from streams.settings.billing import PRICE_SELECTORS
from streams.simulator.fleets import GPU, Manifest, Node, NodeState
from streams.warehouse import Row, Warehouse
from streams.warehouse.queries.past_workload import query_gpu_nodes

# Kubernetes and the autoscalers set these on a node that is ill or leaving.
_PASSING_TAINTS = ("node.kubernetes.io/", "ToBeDeleted", "DeletionCandidate", "karpenter.sh/disrupt")


def recorded_nodes(warehouse: Warehouse, cluster: str | None, start: int) -> list[Node]:
    """Return the nodes that had GPUs at any time from `start` on, with all their changes."""
    rows = query_gpu_nodes(warehouse, cluster, start)
    several = len({row["cluster"] for row in rows}) > 1
    return [
        _node(".".join(key) if several else key[1], list(states))
        for key, states in groupby(rows, itemgetter("cluster", "node"))
    ]


def _node(name: str, rows: list[Row]) -> Node:
    changes = []
    for row, following in zip(rows, [*rows[1:], None], strict=True):
        manifest = _manifest(name, row)
        changes.append(NodeState(row["start_ms"], row["gpus"], manifest))
        if row["end_ms"] is not None and (following is None or following["start_ms"] > row["end_ms"]):
            # The simulated pods on it are not those that it really lost, so they may finish.
            changes.append(NodeState(row["end_ms"], 0, manifest | {"spec": {"unschedulable": True}}))
    last = rows[-1]
    place = {key: last[key] for key in PRICE_SELECTORS}
    healthy = _healthy(changes[-1].manifest | {"spec": _manifest(name, last).get("spec", {})})
    return Node(
        name, last["gpus"], last["cpu_milli"], last["memory_bytes"], last["model"], place, healthy, changes
    )


def _manifest(name: str, row: Row) -> Manifest:
    manifest: Manifest = orjson.loads(row["object"] or "{}")
    kept = {
        key: value for key, value in manifest.get("metadata", {}).items() if key in ("labels", "annotations")
    }
    status = {"capacity": {}, "allocatable": {}} | manifest.get("status", {})
    if row["dialect"] == "dra":
        # ResourceSlices are not recorded, so whole cards stand in for its devices.
        status["capacity"][GPU] = str(max(1, round(row["gpus"])))
        status["allocatable"][GPU] = str(round(row["gpus"] - row["unhealthy_gpus"]))
    return manifest | {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": kept | {"name": name, "uid": name},
        "status": status,
    }


def _healthy(manifest: Manifest) -> Manifest:
    taints = [
        each for each in manifest["spec"].get("taints", []) if not each["key"].startswith(_PASSING_TAINTS)
    ]
    status = manifest["status"]
    devices = {name: amount for name, amount in status["capacity"].items() if "/" in name}
    return manifest | {
        "spec": {"taints": taints},
        "status": status | {"allocatable": status["allocatable"] | devices, "conditions": []},
    }
