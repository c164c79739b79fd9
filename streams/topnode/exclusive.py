"""Nodes whose GPUs are asked for by the piece, or by claim."""

from streams.topnode.gpu_node import GpuNode
from streams.topnode.node import Node
from streams.topnode.share import is_gpu_share_node
from streams.topnode.topology import is_gpu_topology_node


class ExclusiveNode(GpuNode):
    type = "GPUExclusive"
    mode = "exclusive"
    description = "Pods ask this node for whole GPUs, or for fixed parts of them."


def is_gpu_exclusive_node(node: Node) -> bool:
    """Whether the node has GPUs and is neither a share nor a topology node.

    That includes a node whose GPUs have all failed, or whose pods outlive its device plugin.
    """
    has_gpus = bool(node.total_gpus or any(pod.gpus for pod in node.instances))
    return has_gpus and not is_gpu_share_node(node) and not is_gpu_topology_node(node)
