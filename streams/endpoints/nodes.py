"""Nodes and the pods that hold their GPUs, now or at any past time."""

from typing import Any

from streams.answers.node_map import NodeMap
from streams.endpoints.base import endpoint
from streams.endpoints.reader import Reader
from streams.questions import nodes as questions
from streams.questions.nodes import IdleParameters, IdlePods, MapParameters, NamedNodes, NodeParameters
from streams.settings.section import parse_duration
from streams.timestamps import format_time
from streams.topnode import build_nodes, list_node_details
from streams.topnode.building import NodeRecords, read_node_records
from streams.topnode.node_map import NodeFilter, map_nodes
from streams.warehouse.queries.gpu_samples import idle_holders, last_sample


@endpoint(questions.nodes, "Nodes with their cards and holders, as Arena lists them", "scoped")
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


@endpoint(questions.records, "The nodes and pods from which `top node` draws its views", "scoped")
def records(reader: Reader, params: NamedNodes) -> NodeRecords:
    found = read_node_records(
        reader.warehouse, params.name, params.cluster, params.time(), gpu_pods_only=True
    )
    # A node's other labels, its annotations and its taints may name the team that it is kept for.
    return found.as_shown() if reader.scope else found


@endpoint(questions.node_map, "Totals by pool, and a page of GPU nodes with their cards", "scoped")
def node_map(reader: Reader, params: MapParameters) -> NodeMap:
    wanted = NodeFilter(params.pool, params.q, params.troubled)
    page = slice(params.offset, params.offset + params.limit)
    # The reason for a maintenance window may name another team.
    return map_nodes(reader.warehouse, params.cluster, params.time(), wanted, page, notes=not reader.scope)


@endpoint(questions.idle, "Pods that hold GPUs and do not use them", "scoped")
def idle(reader: Reader, params: IdleParameters) -> IdlePods:
    rows = idle_holders(reader.warehouse, params.cluster, parse_duration(params.duration))
    sampled = bool(rows or last_sample(reader.warehouse, params.cluster))
    return IdlePods([row | {"idleSince": format_time(row["idleSince"])} for row in rows], sampled)
