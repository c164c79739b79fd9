"""The classes of node."""

from collections.abc import Callable
from dataclasses import dataclass

from streams.errors import InvalidInputError
from streams.topnode.exclusive import ExclusiveNode, is_gpu_exclusive_node
from streams.topnode.node import Node
from streams.topnode.share import ShareNode, is_gpu_share_node
from streams.topnode.topology import TopologyNode, is_gpu_topology_node


@dataclass(frozen=True, slots=True)
class NodeProcessor:
    node_class: type[Node]
    key: str
    """Names the list of these nodes in JSON and YAML."""
    matches: Callable[[Node], bool]

    def build(self, node: Node) -> Node:
        return self.node_class(node.stored, node.object, node.inventory, node.pods, node.metrics)


_PROCESSORS = (
    NodeProcessor(ShareNode, "gpuShareNodes", is_gpu_share_node),
    NodeProcessor(TopologyNode, "gpuTopologyNodes", is_gpu_topology_node),
    NodeProcessor(ExclusiveNode, "gpuExclusiveNodes", is_gpu_exclusive_node),
    NodeProcessor(Node, "normalNodes", lambda _: True),
)


def supported_node_processors() -> tuple[NodeProcessor, ...]:
    """The processors, in the order in which they are tried. The last one matches any node."""
    return _PROCESSORS


def processor_named(mode: str) -> NodeProcessor:
    """Find a processor by its mode, the mode's first letter or its type, in any letter case."""
    for processor in _PROCESSORS:
        node_class = processor.node_class
        if mode.lower() in (node_class.mode, node_class.mode[0], node_class.type.lower()):
            return processor
    modes = ", ".join(processor.node_class.mode for processor in _PROCESSORS)
    raise InvalidInputError(f"{mode[:40]!r} is not a GPU mode: use one of {modes}")
