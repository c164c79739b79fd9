"""`top node` as a library: the classes of GPU node, and their summary and detail views."""

from streams.topnode.building import NodeMetrics, build_nodes, get_node_gpu_metrics
from streams.topnode.cards import Device, Holder
from streams.topnode.exclusive import ExclusiveNode, is_gpu_exclusive_node
from streams.topnode.gpu_node import GpuNode
from streams.topnode.node import Node
from streams.topnode.processors import NodeProcessor, supported_node_processors
from streams.topnode.share import ShareNode, is_gpu_share_node
from streams.topnode.topology import TopologyNode, is_gpu_topology_node
from streams.topnode.views import display_node_details, display_node_summary, list_node_details, summary_row

__all__ = [
    "Device",
    "ExclusiveNode",
    "GpuNode",
    "Holder",
    "Node",
    "NodeMetrics",
    "NodeProcessor",
    "ShareNode",
    "TopologyNode",
    "build_nodes",
    "display_node_details",
    "display_node_summary",
    "get_node_gpu_metrics",
    "is_gpu_exclusive_node",
    "is_gpu_share_node",
    "is_gpu_topology_node",
    "list_node_details",
    "summary_row",
    "supported_node_processors",
]
