"""A gang's declaration, whichever API it came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from streams.kubetypes.meta import LabelSelector
from streams.model.resource import Resource
from streams.model.task import Shape

SUB_GROUP = "slotstream/sub-group"
"""A label on our copy of a pod: the index of its `SubGroupPolicy`, a colon, and what tells its subgroup apart."""


class PodGroupPhase(StrEnum):
    PENDING = "Pending"
    INQUEUE = "Inqueue"
    RUNNING = "Running"
    UNKNOWN = "Unknown"
    COMPLETED = "Completed"


@dataclass(frozen=True, slots=True)
class WholeGang:
    """What a gang whose head comes first will need once the head has made the other pods."""

    resources: Resource
    """The requests of all its pods, the head's included."""
    members: int = 0
    """The number of its pods, or 0 if only their sum is known."""
    worker: Shape | None = None
    """The shape of the pods that the head will make, if that is known."""
    heads: int = 0
    """How many pods come first, where they are not marked as leaders."""


@dataclass(frozen=True, slots=True)
class TierLimit:
    """Volcano's `networkTopology`: pods lie under one HyperNode of at most a tier, given by number or name."""

    hard: bool = True
    tier: int | None = None
    tier_name: str = ""


@dataclass(frozen=True, slots=True)
class SubGroupPolicy:
    """The selected pods with equal values of all of `label_keys` are a subgroup, which is placed whole."""

    name: str
    selector: LabelSelector | None
    label_keys: tuple[str, ...]
    size: int
    minimum: int
    """How many subgroups the job needs."""
    tier_limit: TierLimit | None


@dataclass(frozen=True, slots=True)
class PodGroup:
    name: str
    namespace: str = "default"
    min_member: int = 1
    queue: str = ""
    uid: str = ""
    kind: str = "PodGroup.scheduling.volcano.sh"
    version: str = "v1beta1"
    created: int = 0
    min_task_member: Mapping[str, int] = field(default_factory=dict)
    min_resources: Resource = field(default_factory=Resource)
    priority_class_name: str = ""
    phase: PodGroupPhase = PodGroupPhase.PENDING
    topology: str = ""
    topology_preferred: bool = False
    preemptable: bool = True
    problem: str = ""
    """A requirement that slotstream does not understand. Such a group waits."""
    tier_limit: TierLimit | None = None
    sub_groups: tuple[SubGroupPolicy, ...] = ()
    evicts_whole: bool = False
    may_preempt: bool = True
    mixes_models: bool = False
    follows_pods: bool = False
    """No controller waits for its admission to make pods, so without pods it stands for no job."""

    @property
    def min_by_role(self) -> Mapping[str, int]:
        """The role minimums that apply. As in Volcano, none do if together they exceed `min_member`."""
        return self.min_task_member if sum(self.min_task_member.values()) <= self.min_member else {}
