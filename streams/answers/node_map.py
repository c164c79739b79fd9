"""The GPU nodes as the page draws them."""

from streams.messages.base import Message


class CardHolder(Message):
    namespace: str
    pod: str
    job: str
    user: str
    share: float
    exact: bool
    """False where the cluster does not record the card, and the pod is shown on one that has room."""


class MappedCard(Message):
    id: str
    healthy: bool
    holders: list[CardHolder]


class Window(Message):
    start: str
    end: str
    begun: bool
    author: str
    reason: str


class MappedNode(Message, kw_only=True):
    cluster: str
    pool: str
    name: str
    model: str
    status: str
    gpus: float
    allocated_gpus: float
    maintenance: Window | None
    """A window that has not ended."""
    warnings: list[str]
    cards: list[MappedCard]


class NodeTotals(Message, kw_only=True):
    nodes: int
    gpus: float
    allocated_gpus: float
    available_gpus: float
    unhealthy_gpus: float


class Pool(NodeTotals, kw_only=True):
    cluster: str
    pool: str
    models: list[str]


class NodeMap(Message, kw_only=True):
    totals: NodeTotals
    pools: list[Pool]
    troubled: int
    """Nodes that are not ready or cordoned, or have a failed GPU, a warning or a maintenance window."""
    matching: int
    """Nodes that pass the filter. The fields above count every GPU node."""
    nodes: list[MappedNode]
