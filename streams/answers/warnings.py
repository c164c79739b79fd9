"""Doubts that a report passes on."""

import msgspec


class NodeWarning(msgspec.Struct, gc=False):
    """A doubt about how a node's GPUs were counted."""

    cluster: str
    node: str
    warning: str

    def __str__(self) -> str:
        return f"node {self.node} of cluster {self.cluster}: {self.warning}"
