"""A plain description of a small cluster. Amounts are keyed by `gpus`, `cpu` or the name of a GPU model."""

from collections import Counter
from dataclasses import dataclass, field

MODELS = ("H100", "A100")
LEADER = "master"


@dataclass(frozen=True)
class Node:
    name: str
    gpus: int = 8
    model: str = "H100"
    cpu: int = 16
    rack: str = "r0"
    tainted: bool = False


@dataclass
class Queue:
    name: str
    parent: str = ""
    weight: int = 1
    priority: int = 0
    guarantee: dict = field(default_factory=dict)
    deserved: dict = field(default_factory=dict)
    capability: dict = field(default_factory=dict)
    reclaimable: bool = True
    names_part: bool = False
    """Whether its settings name a model by a part of the label, as in `gpus/H100`."""


@dataclass(eq=False)
class Pod:
    """`model` and `rack` are node selectors. `avoids` is an anti-affinity: (`name` or `rack` of a node, app)."""

    name: str
    gpus: int = 1
    cpu: int = 0
    node: Node | None = None
    role: str = ""
    model: str = ""
    rack: str = ""
    tolerates: bool = False
    app: str = ""
    avoids: tuple = ()
    host_port: int = 0
    protected: bool = False
    ready: bool = True
    movable: bool = False
    job: "Job" = field(default=None, repr=False)


@dataclass(eq=False)
class Job:
    name: str
    queue: str
    pods: list
    priority: int = 0
    minimum: int = 1
    role_minimums: dict = field(default_factory=dict)

    def __post_init__(self):
        for pod in self.pods:
            pod.job = self

    @property
    def running(self):
        return [pod for pod in self.pods if pod.node]

    def can_run_with(self, pods):
        roles = Counter(pod.role for pod in pods)
        return (
            len(pods) >= self.minimum
            and all(roles[role] >= least for role, least in self.role_minimums.items())
            and (roles[LEADER] > 0 or all(pod.role != LEADER for pod in self.pods))
        )


@dataclass(frozen=True)
class Budget:
    """A PodDisruptionBudget that wants `desired` ready pods of an app."""

    app: str
    desired: int
    always_allow: bool = False


@dataclass
class Cluster:
    nodes: list
    queues: list
    jobs: list
    budgets: list = field(default_factory=list)

    @property
    def pods(self):
        return [pod for job in self.jobs for pod in job.pods]

    @property
    def running(self):
        return [pod for pod in self.pods if pod.node]

    def queue(self, name):
        return next(queue for queue in self.queues if queue.name == name)

    def children(self, name):
        """The top queues are the children of the empty name."""
        return [queue for queue in self.queues if queue.parent == name]

    def path(self, name):
        """Names from the top queue down to this one."""
        return [*self.path(self.queue(name).parent), name] if name else []

    def capacity(self, key):
        if key == "cpu":
            return sum(node.cpu for node in self.nodes)
        return sum(node.gpus for node in self.nodes if key in ("gpus", node.model))

    def healthy(self, budget):
        return sum(pod.ready for pod in self.running if pod.app == budget.app)


@dataclass
class Plan:
    """The node of each pod that starts, and the pods that go."""

    placement: dict
    victims: frozenset = frozenset()

    def __str__(self):
        places = ", ".join(f"{pod.name} on {node.name}" for pod, node in self.placement.items())
        return f"place {places or 'nothing'}; evict {names(self.victims) or 'nobody'}"


def names(pods):
    return ", ".join(sorted(pod.name for pod in pods))


def suits(pod, node):
    """Whether the pod could use the node if it were empty."""
    return (
        pod.gpus <= node.gpus
        and pod.cpu <= node.cpu
        and pod.model in ("", node.model)
        and pod.rack in ("", node.rack)
        and (pod.tolerates or not node.tainted)
    )


def clash(pod, node, other, other_node):
    """Whether a host port, or the anti-affinity of either pod, forbids these two places."""
    if pod.host_port and pod.host_port == other.host_port and node is other_node:
        return True
    for one, two in ((pod, other), (other, pod)):
        if one.avoids and one.avoids[1] == two.app:
            key = one.avoids[0]
            if getattr(node, key) == getattr(other_node, key):
                return True
    return False


def obstacle(pod, node, placed):
    """Why the pod cannot join the pods in `placed`, which gives each one's node. None if it can."""
    if not suits(pod, node):
        return "it does not suit the node"
    gpus, cpu = pod.gpus, pod.cpu
    for other, there in placed.items():
        if there is node:
            gpus, cpu = gpus + other.gpus, cpu + other.cpu
        if clash(pod, node, other, there):
            return f"a host port or anti-affinity clashes with {other.name}"
        same_role = other.job is pod.job and pod.job.minimum > 1 and other.role == pod.role
        if same_role and pod.gpus and other.gpus and there.model != node.model:
            return f"{other.name} has another GPU model"
    return "no room" if gpus > node.gpus or cpu > node.cpu else None
