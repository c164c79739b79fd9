"""GPU Feature Discovery's labels, which it takes off a node whenever it restarts."""

from collections import OrderedDict

from streams.kubetypes.meta import Quantities
from streams.kubetypes.node import Node

_PREFIX = "nvidia.com/"
_ALWAYS_SET = ("nvidia.com/gpu.product", "nvidia.com/gpu.count", "nvidia.com/gpu.replicas")
_REMEMBERED = 20_000


class Discovery:
    """Remembers each node's labels. Without them a time slice would look like a card and be billed as one."""

    def __init__(self) -> None:
        self._last: OrderedDict[str, tuple[Quantities, dict[str, str]]] = OrderedDict()

    def labels(self, node: Node) -> dict[str, str]:
        """The node's labels, with the last discovered ones if those are gone and its GPUs are as before."""
        uid, labels = node.metadata.uid, node.metadata.labels
        capacity = {name: amount for name, amount in node.status.capacity.items() if name.startswith(_PREFIX)}
        last = self._last.pop(uid, None)
        if any(key in labels for key in _ALWAYS_SET):
            last = capacity, {key: value for key, value in labels.items() if key.startswith(_PREFIX)}
        elif last and last[0] == capacity:
            labels = last[1] | labels
        else:
            return labels
        self._last[uid] = last
        if len(self._last) > _REMEMBERED:
            self._last.popitem(last=False)
        return labels
