"""Builds the map of GPU nodes: totals over all, and the cards of one page of them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import fsum

from streams.answers.node_map import CardHolder, MappedCard, MappedNode, NodeMap, NodeTotals, Pool, Window
from streams.errors import InvalidInputError
from streams.kube.controls import MAINTENANCE, read_window
from streams.timestamps import LATEST, format_time
from streams.topnode.building import build_nodes
from streams.topnode.gpu_node import GpuNode
from streams.warehouse import Warehouse
from streams.warehouse.queries.clusters import cluster_marks


@dataclass(frozen=True, slots=True)
class NodeFilter:
    pool: str | None = None
    text: str = ""
    """Part of a node's name, or of the `NAMESPACE/JOB` or user of a pod on it, in any letter case."""
    troubled: bool = False

    def accepts(self, node: GpuNode) -> bool:
        if self.pool not in (None, node.pool):
            return False
        text = self.text.lower()
        return text in node.name.lower() or any(
            text in f"{pod.namespace}/{pod.job} {pod.user}".lower() for pod in node.instances
        )


def map_nodes(
    warehouse: Warehouse, cluster: str | None, at: int | None, wanted: NodeFilter, page: slice, *, notes: bool
) -> NodeMap:
    """List the nodes by cluster and pool, the largest first. Without `notes`, a window has no author and no reason."""
    built = build_nodes(warehouse, cluster=cluster, at=at, gpu_pods_only=True)
    pools: dict[tuple[str, str], list[GpuNode]] = defaultdict(list)
    for node in sorted(built, key=lambda node: (len(node.name), node.name)):
        if isinstance(node, GpuNode):
            pools[node.cluster, node.pool].append(node)
    summaries = sorted(
        (_pool(*key, members) for key, members in pools.items()),
        key=lambda each: (each.cluster, -each.gpus, each.pool),
    )
    nodes = [node for each in summaries for node in pools[each.cluster, each.pool]]
    clocks = {
        name: min(mark, LATEST if at is None else at) for name, mark in cluster_marks(warehouse).items()
    }
    troubled = [node for node in nodes if _is_troubled(node, clocks.get(node.cluster, 0))]
    matching = list(filter(wanted.accepts, troubled if wanted.troubled else nodes))
    return NodeMap(
        totals=NodeTotals(
            nodes=len(nodes),
            gpus=fsum(each.gpus for each in summaries),
            allocated_gpus=fsum(each.allocated_gpus for each in summaries),
            available_gpus=fsum(each.available_gpus for each in summaries),
            unhealthy_gpus=fsum(each.unhealthy_gpus for each in summaries),
        ),
        pools=summaries,
        troubled=len(troubled),
        matching=len(matching),
        nodes=[_mapped(node, clocks.get(node.cluster, 0), notes) for node in matching[page]],
    )


def _pool(cluster: str, name: str, nodes: Sequence[GpuNode]) -> Pool:
    return Pool(
        cluster=cluster,
        pool=name,
        models=sorted({node.model for node in nodes} - {""}),
        nodes=len(nodes),
        gpus=fsum(node.total_gpus for node in nodes),
        allocated_gpus=fsum(node.allocated_gpus for node in nodes),
        available_gpus=fsum(node.available_gpus for node in nodes),
        unhealthy_gpus=fsum(node.unhealthy_gpus for node in nodes),
    )


def _is_troubled(node: GpuNode, clock: int) -> bool:
    return node.status != "Ready" or any(
        (node.unhealthy_gpus, node.warnings, *_maintenance(node, clock, notes=False))
    )


def _maintenance(node: GpuNode, clock: int, notes: bool) -> tuple[Window | None, list[str]]:
    """The node's window, or a warning if its annotation is malformed."""
    try:
        window = read_window(node.object.metadata.annotations)
    except InvalidInputError as error:
        return None, [f"{MAINTENANCE} is ignored: {error if notes else 'it is malformed'}"]
    if window is None or window.end <= clock:
        return None, []
    signed = (window.author, window.reason) if notes else ("", "")
    return Window(format_time(window.start), format_time(window.end), window.start <= clock, *signed), []


def _mapped(node: GpuNode, clock: int, notes: bool) -> MappedNode:
    window, doubts = _maintenance(node, clock, notes)
    cards = [
        MappedCard(
            device.id,
            device.card.healthy,
            [
                CardHolder(p.namespace, p.pod, p.job, p.user, share, exact)
                for p, share, exact in device.holders
            ],
        )
        for device in node.devices
    ]
    return MappedNode(
        cluster=node.cluster,
        pool=node.pool,
        name=node.name,
        model=node.model,
        status=node.status,
        gpus=node.total_gpus,
        allocated_gpus=node.allocated_gpus,
        maintenance=window,
        warnings=node.warnings + doubts,
        cards=cards,
    )
