"""Nodes and the pods that hold their GPUs, now or at any past time."""

from typing import Annotated, Any

from msgspec import Meta

from streams.endpoints.base import AtMoment, InCluster, endpoint
from streams.endpoints.reader import Reader
from streams.messages.base import Message
from streams.settings.section import parse_duration
from streams.timestamps import format_time
from streams.topnode import build_nodes, list_node_details
from streams.topnode.building import NodeRecords, read_node_records
from streams.warehouse.queries.gpu_samples import idle_holders, last_sample


class NamedNodes(AtMoment, kw_only=True):
    name: Annotated[list[str], Meta(description="May be repeated")] = []


class NodeParameters(NamedNodes, kw_only=True):
    mode: Annotated[str, Meta(description="exclusive, share, topology or none")] | None = None


class IdleParameters(InCluster, kw_only=True):
    duration: Annotated[str, Meta(description="Idle for at least this long, such as 90m")] = "1h"


class IdlePods(Message):
    rows: list[dict[str, Any]]
    """As `top idle -o json` prints them."""
    sampled: bool
    """Whether any utilization has been sampled."""


@endpoint("/api/v1/nodes", "Nodes with their cards and holders, as Arena lists them", "scoped")
def nodes(reader: Reader, params: NodeParameters) -> dict[str, list[dict[str, Any]]]:
    return list_node_details(
        build_nodes(
            reader.warehouse,
            params.name,
            params.mode,
            cluster=params.cluster,
            at=params.time(),
            gpu_pods_only=True,
        )
    )


@endpoint("/api/v1/nodes/records", "The nodes and pods from which `top node` draws its views", "scoped")
def records(reader: Reader, params: NamedNodes) -> NodeRecords:
    found = read_node_records(
        reader.warehouse, params.name, params.cluster, params.time(), gpu_pods_only=True
    )
    # A node's other labels, its annotations and its taints may name the team that it is kept for.
    return found.as_shown() if reader.scope else found


@endpoint("/api/v1/idle", "Pods that hold GPUs and do not use them", "scoped")
def idle(reader: Reader, params: IdleParameters) -> IdlePods:
    rows = idle_holders(reader.warehouse, params.cluster, parse_duration(params.duration))
    sampled = bool(rows or last_sample(reader.warehouse, params.cluster))
    return IdlePods([row | {"idleSince": format_time(row["idleSince"])} for row in rows], sampled)
