"""A gang's declaration, whichever API it came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from streams.model.resource import Resource


class PodGroupPhase(StrEnum):
    PENDING = "Pending"
    INQUEUE = "Inqueue"
    RUNNING = "Running"
    UNKNOWN = "Unknown"
    COMPLETED = "Completed"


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

    @property
    def min_by_role(self) -> Mapping[str, int]:
        """The role minimums that apply. As in Volcano, none do if together they exceed `min_member`."""
        return self.min_task_member if sum(self.min_task_member.values()) <= self.min_member else {}
