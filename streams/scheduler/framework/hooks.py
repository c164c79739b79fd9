"""The extension points. A plugin is a function that fills the ones it needs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Generic, Protocol, TypeVar

from streams.kube.kinds import Kind
from streams.kubetypes.meta import KubeObject
from streams.messages.frames import UsageSnapshot
from streams.messages.records import Allocation, Shortfall
from streams.model import JobInfo, NamespaceInfo, NodeInfo, QueueInfo, Resource, Shape, TaskInfo
from streams.scheduler.cache.demand import Demand
from streams.scheduler.cache.node_table import Floats, Ints, Mask

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class ValidateResult:
    passed: bool
    reason: str = ""
    message: str = ""


class Vote(IntEnum):
    REJECT = -1
    ABSTAIN = 0
    PERMIT = 1


CompareFn = Callable[[T, T], int]
"""Negative puts the first argument first. The first plugin that tells the two apart decides."""
LessFn = Callable[[T, T], bool]
"""The order that all plugins give together."""
ValidateFn = Callable[[T], bool]
ValidateExFn = Callable[[T], ValidateResult | None]
"""None means valid. The first failure is the job's reason for waiting."""
VoteFn = Callable[[JobInfo], Vote]
"""Tier by tier: any rejection refuses, else any permit accepts. If all abstain, the job is accepted."""
AllocatableFn = Callable[[JobInfo, Resource, bool], Shortfall | None]
"""The limit that keeps a job from taking this much more: now, or (if true) once releasing pods have gone."""
PreemptiveFn = Callable[[JobInfo, Resource], bool]
"""Whether a job may reclaim this much from other queues."""
PredicateFn = Callable[[TaskInfo, NodeInfo], None]
"""Raises FitError to reject the node."""
EvictableFn = Callable[[TaskInfo, Sequence[TaskInfo]], Sequence[TaskInfo]]
"""Which of the candidates may be evicted for a task. Every plugin must agree."""
NodeOrderFn = Callable[[TaskInfo, NodeInfo], float]
BatchNodeOrderFn = Callable[[TaskInfo, Sequence[NodeInfo]], Mapping[str, float]]
NodeMapFn = Callable[[TaskInfo, NodeInfo], float]
"""A raw score, which the same plugin's NodeReduceFn rescales."""
NodeReduceFn = Callable[[TaskInfo, Mapping[str, float]], Mapping[str, float]]
NodeOrderMapFn = Callable[[TaskInfo, NodeInfo], tuple[dict[str, float], float]]
"""Over all plugins: the raw scores by plugin, and the sum of the plain ones."""
NodeOrderReduceFn = Callable[[TaskInfo, Mapping[str, Mapping[str, float]]], dict[str, float]]
"""Over all plugins: from raw scores by plugin and node to their rescaled sum by node."""

NodeRuleFn = Callable[[Shape, NodeInfo], str]
"""Why a node is ruled out, or "". Cached: it may read only the Node and what `Shape.node_rules` covers."""
NodePreferenceFn = Callable[[Shape, NodeInfo], float]
"""A score, cached in the same way."""
LoadScoreFn = Callable[[Demand, Ints, bool], Floats]
"""Scores for rows that fit, now or (if true) in future. Cached: it may read only the demand and those rows."""
PlacementScoreFn = Callable[[TaskInfo], Floats | None]
"""Scores for all rows that depend on other pods, or None if the task has no such preference."""
MostAdmittedFn = Callable[[Sequence[TaskInfo], Ints, int], int]
"""For like members of a gang, their slots by row and the number of other members: the most that a filter admits."""
CardChoiceFn = Callable[[Demand, int, Sequence[int], bool], Sequence[int]]
"""For a fraction, given a row and its cards with room, now or (if true) in future: those cards, best first."""


class Filter(Protocol):
    """A hard constraint that depends on other pods, tentatively placed ones included."""

    def obstacle(self, task: TaskInfo) -> tuple[str, str] | None:
        """Return a reason and a message if the pod can go nowhere. Asked once a shape, or for each pod with volumes."""

    def rejections(self, task: TaskInfo, *, future: bool) -> Sequence[tuple[str, Mask]]:
        """Return causes, each with the rows that it rules out. In `future`, releasing pods have gone."""


@dataclass(frozen=True)
class ByKey(Generic[T]):
    """A CompareFn made from a sort key, which is several times faster."""

    key: Callable[[T], Any]
    keeps_arrival_order: bool = False
    """True if it never reorders unstarted jobs that have the same queue, priority, namespace and user."""

    def __call__(self, first: T, second: T) -> int:
        one, other = self.key(first), self.key(second)
        return -1 if one < other else 1 if other < one else 0


@dataclass(frozen=True, kw_only=True, slots=True)
class Hooks:
    queue_order: CompareFn[QueueInfo] | None = None
    """Among siblings."""
    namespace_order: CompareFn[NamespaceInfo] | None = None
    """Orders jobs by their namespaces, ahead of the same plugin's `job_order`."""
    job_order: CompareFn[JobInfo] | None = None
    goes_last: ValidateFn[JobInfo] | None = None
    """One is enough to put a job behind all others, of every queue. It then neither evicts nor reserves."""
    task_order: CompareFn[TaskInfo] | None = None
    job_valid: ValidateExFn[JobInfo] | None = None
    job_enqueueable: VoteFn | None = None
    job_pipelined: VoteFn | None = None
    job_ready: ValidateFn[JobInfo] | None = None
    """All must agree before a placement is published."""
    job_starving: ValidateFn[JobInfo] | None = None
    """All in the first tier that has one must agree before a job evicts."""
    overused: ValidateFn[QueueInfo] | None = None
    """One is enough to keep a queue's jobs waiting."""
    allocatable: AllocatableFn | None = None
    preemptive: PreemptiveFn | None = None
    preemptable: EvictableFn | None = None
    reclaimable: EvictableFn | None = None
    predicate: PredicateFn | None = None
    node_order: NodeOrderFn | None = None
    batch_node_order: BatchNodeOrderFn | None = None
    node_map: NodeMapFn | None = None
    node_reduce: NodeReduceFn | None = None
    node_rule: NodeRuleFn | None = None
    node_preference: NodePreferenceFn | None = None
    filters: Sequence[Filter] = ()
    conflicts: Callable[[TaskInfo, NodeInfo], Sequence[TaskInfo]] | None = None
    """The pods that must all go before a filter lets a task onto a node. Needed only for pods on other nodes."""
    most_admitted: MostAdmittedFn | None = None
    load_score: LoadScoreFn | None = None
    placement_score: PlacementScoreFn | None = None
    indifferent: ValidateFn[TaskInfo] | None = None
    """True if its filters and placement score say nothing of a pod, and will not once pods like it are placed."""
    card_choice: CardChoiceFn | None = None
    volumes_to_provision: Callable[[TaskInfo], list[str]] | None = None
    """For a placed task, the claims that must be provisioned on its node before it is bound."""
    object_changed: Callable[[Kind, KubeObject], None] | None = None
    """For any watched object but a pod. `ClusterInfo.objects` already shows whether it still exists."""
    cycle_begins: Callable[[], None] | None = None
    usage: Callable[[UsageSnapshot], None] | None = None
    allocation: Callable[[Allocation | None, Allocation], None] | None = None
    """A pod's row in the ledger has changed: the one last told, if any, and the current one."""
    history: Callable[[str], dict[str, Any]] | None = None
    """For a queue's name, what `top queue` and `explain` show of its past use."""
