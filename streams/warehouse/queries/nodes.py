"""Nodes, and the pods on them, as they stood at one time."""

from collections.abc import Sequence
from contextlib import closing
from functools import lru_cache
from typing import TypeVar

import msgspec

from streams.kube.gpu.details import Details, NodeDetails, UseDetails
from streams.timestamps import LATEST
from streams.warehouse.base import Parameters, Warehouse
from streams.warehouse.queries.clusters import IN_CLUSTER, scope

R = TypeVar("R")
D = TypeVar("D", bound=Details)

_SELECTED = f"""
    start_ms <= {{at:Int64}} AND (end_ms IS NULL OR end_ms > {{at:Int64}}) AND {IN_CLUSTER}
    AND (empty({{names:Array(String)}}) OR has({{names:Array(String)}}, node))
"""
_NODES = f"""
    SELECT cluster, node, ready, schedulable, pool, model, gpus, unhealthy_gpus, gpu_details, object
    FROM {{node_capacity:Identifier}} WHERE {_SELECTED} ORDER BY cluster, node
"""
_PODS = f"""
    SELECT cluster, node, namespace, pod, uid, segment, job, user, queue, gpus, gpu_request, gpu_details,
        multiIf(terminating_ms <= {{at:Int64}}, 'Terminating',
            running_ms <= {{at:Int64}}, 'Running', 'Pending') AS status
    FROM {{allocations:Identifier}}
    WHERE {_SELECTED} AND ({{everything:UInt8}} OR gpus > 0 OR gpu_details NOT IN ('', '{{}}'))
    ORDER BY namespace, pod, uid
"""


class StoredNode(msgspec.Struct, gc=False):
    cluster: str
    node: str
    ready: bool
    schedulable: bool
    pool: str
    model: str
    gpus: float
    unhealthy_gpus: float
    gpu_details: str
    object: str

    @property
    def inventory(self) -> NodeDetails:
        return _details(self.gpu_details, NodeDetails)


class StoredPod(msgspec.Struct, gc=False):
    cluster: str
    node: str
    namespace: str
    pod: str
    uid: str
    segment: int
    job: str
    user: str
    queue: str
    gpus: float
    gpu_request: dict[str, str]
    gpu_details: str
    status: str

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.pod}"

    @property
    def use(self) -> UseDetails:
        """The pod's decoded GPU details. Pods with equal details share the object, so do not change it."""
        return _use_details(self.gpu_details)


def stored_nodes(
    warehouse: Warehouse, cluster: str | None, names: Sequence[str] = (), at: int | None = None
) -> list[StoredNode]:
    """The nodes at the time `at`, by default as last known."""
    return _read(warehouse, _NODES, StoredNode, cluster, names, at, everything=True)


def stored_pods(
    warehouse: Warehouse,
    cluster: str | None,
    names: Sequence[str] = (),
    at: int | None = None,
    *,
    gpu_pods_only: bool = False,
) -> list[StoredPod]:
    """The pods at the time `at`, by default as last known. `names` selects their nodes."""
    return _read(warehouse, _PODS, StoredPod, cluster, names, at, everything=not gpu_pods_only)


def _read(
    warehouse: Warehouse,
    sql: str,
    row: type[R],
    cluster: str | None,
    names: Sequence[str],
    at: int | None,
    *,
    everything: bool,
) -> list[R]:
    decode = msgspec.json.Decoder(row).decode_lines
    when = LATEST if at is None else at
    parameters: Parameters = {
        **scope(cluster),
        "at": when,
        "everything": int(everything),
        "names": list(names),
    }
    with closing(warehouse.lines(sql, parameters)) as pieces:
        return [each for piece in pieces for each in decode(piece)]


@lru_cache(maxsize=4096)
def _use_details(text: str) -> UseDetails:
    return _details(text, UseDetails)


def _details(text: str, shape: type[D]) -> D:
    """Decode GPU details, or return a warning in their place. Other producers may write any shape to the ledger."""
    try:
        return msgspec.json.decode(text or "{}", type=shape)
    except msgspec.DecodeError as error:
        return msgspec.convert({"warnings": [f"the stored GPU details are unreadable: {error}"]}, shape)
