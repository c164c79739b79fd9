"""Scheduling events: CloudEvents 1.0 in structured JSON, on `slotstream.scheduling-events`."""

from typing import Any, Literal

import msgspec

from streams.kubetypes.devices import DeviceResult as DeviceResult
from streams.kubetypes.meta import NodeSelector
from streams.kubetypes.pod import Toleration
from streams.messages.base import FormatVersion, Message, Mode
from streams.messages.records import Shortfall


class JobData(Message, kw_only=True):
    v: FormatVersion = 1
    cluster: str
    mode: Mode
    job_uid: str
    """Names one run of a job: pods that come after it has finished get a new one."""
    queue: str
    user: str


class PodRules(Message, omit_defaults=True):
    """Where a pod may run, and how the scheduler must treat it."""

    node_selector: dict[str, str] = {}
    node_affinity: NodeSelector | None = None
    """The required part."""
    tolerations: list[Toleration] = []
    topology: tuple[str, ...] = ()
    topology_preferred: bool = False
    mixes_models: bool = False
    preemptable: bool = True
    may_preempt: bool = True
    movable: bool | None = None
    """Null leaves it to the queue."""


class PodRequest(Message, omit_defaults=True):
    """What each of a job's like pods asks for."""

    pods: int
    role: str
    gpus: float
    gpu_request: dict[str, str]
    """The resources or annotations that ask for the GPUs, as written."""
    cpu_milli: int
    memory_bytes: int
    rules: PodRules
    time_limit_ms: int | None = None


class Description(JobData, kw_only=True):
    kind: str
    workload: str
    min_members: int
    pods: int
    gpus: float
    """Requested by the most pods that it has at once. A pod that is yet to be made counts as the average one."""
    priority: int
    submitted: str
    """When the job's first object was created, which may be long before the event."""
    started: str | None = None
    training: dict[str, Any] | None = None
    """Roles and phase of a watched Kubeflow job."""
    spared_because: str = ""
    """Why the job is never evicted, if that is so."""
    requests: list[PodRequest] = []
    """Of the pods with GPUs that it has now, up to 16 kinds."""


class Ending(Description, kw_only=True):
    outcome: Literal["succeeded", "failed", "deleted", "preempted"]
    finished: str
    gpu_hours: float


class ExtendedRequest(Message):
    """One request of the claim that stands in for a pod's extended resources."""

    request: str
    container: str
    resource: str
    device_class: str
    count: int


class ClaimAllocation(Message, omit_defaults=True):
    """A ResourceClaim to reserve for a pod. Members that share an unallocated one carry the same results."""

    name: str
    uid: str
    results: list[DeviceResult] = []
    """Empty if the claim is already allocated."""
    node_selector: NodeSelector | None = None
    extended_requests: list[ExtendedRequest] = []
    """If given, the connector creates the claim, and `name` and `uid` are empty."""


class Placement(Message, omit_defaults=True):
    pod: str
    uid: str
    node: str
    devices: list[int] = []
    """Card indexes, where the scheduler chooses them."""
    annotations: dict[str, str] = {}
    """To be set by the binding."""
    claims: list[str] = []
    """Volume claims that must be provisioned for this node before any member is bound."""
    resource_claims: list[ClaimAllocation] = []
    """To be allocated and reserved before any member is bound."""
    to: str = ""
    """For a pod that is moved, the node that is held for its replacement."""
    unbindable: str = ""
    """In shadow mode, why bind mode could not carry this placement out."""


class Decision(JobData, kw_only=True):
    placements: list[Placement]
    epoch: str = ""
    expires: str | None = None
    """Binding may not begin after this time."""


class FailedDecision(Decision, kw_only=True):
    message: str


class Wait(JobData, kw_only=True):
    reason: str
    message: str
    nodes: dict[str, int]
    expected_start: str | None
    usable_nodes: int = 0
    shortfalls: list[Shortfall] = []


class Suspension(Message):
    """An object in the job's namespace. `kind` includes its API group, as in `TFJob.kubeflow.org`."""

    kind: str
    name: str
    uid: str


class Eviction(JobData, kw_only=True):
    """The event's subject is the job that loses these pods."""

    victims: list[Placement]
    beneficiary: str = msgspec.field(name="for")
    reason: str
    epoch: str = ""
    suspend: Suspension | None = None
    """If given, this object is suspended and its operator removes the victims."""
    author: str = ""
    note: str = ""
    """For maintenance, who planned it and why."""


class DueEviction(JobData, kw_only=True):
    """An eviction for a time limit or for maintenance, before it happens."""

    victims: list[Placement]
    reason: str
    due: str | None
    """Null if an earlier warning is withdrawn."""
    obstacle: str = ""
    """Why the pods stay all the same, if they do."""
    author: str = ""
    note: str = ""


class Drain(JobData, kw_only=True):
    """Something else has evicted the pod, as `kubectl drain` or a NoExecute taint does."""

    victims: list[Placement]


class JobControl(JobData, kw_only=True):
    author: str
    """As the writer of the annotation gave it. Empty if it was written by hand."""
    reason: str


class Maintenance(JobData, kw_only=True):
    """The event's subject is `Node/NAME`, and `jobUid`, `queue` and `user` are empty."""

    node: str
    phase: Literal["planned", "cancelled", "malformed", "started"]
    start: str | None = None
    end: str | None = None
    author: str = ""
    reason: str = ""
    """The author's, or what is wrong with the annotation."""
    left: dict[str, str] = {}
    """At the start, the pods that stay, each with the cause. Those that keep the node running are not listed."""


class BudgetOwner(Message):
    """A part that the budget does not name is empty."""

    queue: str = ""
    user: str = ""
    team: str = ""


class Idleness(JobData, kw_only=True):
    pods: list[Placement]
    idle_since: str
    """They have been idle at least since then."""
    evictable_from: str
    """If they stay idle until then, they may be evicted for a job that waits."""
    epoch: str = ""


class BudgetUse(JobData, kw_only=True):
    budget: str
    """`owner`, in words."""
    period: str
    gpu_hours: float | None
    limit_gpu_hours: float | None
    spent: bool
    owner: BudgetOwner | None = None
    threshold: float | None = None
    """The part of the limit that has been reached."""
    when_spent: Literal["last", "stop"] | None = None
    renews: str | None = None
    cost: float | None = None
    limit_cost: float | None = None
    currency: str = ""
    """A budget in money has these three, and no GPU-hours."""


class NodeRejections(JobData, kw_only=True):
    """The event's subject is the job whose pod was rejected last."""

    node: str
    reason: str
    until: str
    """Each further rejection extends it."""


class CloudEvent(Message, kw_only=True):
    specversion: Literal["1.0"] = "1.0"
    datacontenttype: Literal["application/json"] = "application/json"
    id: str
    source: str
    subject: str
    time: str


class Submitted(CloudEvent, tag="slotstream.job.submitted", kw_only=True):
    data: Description


class Admitted(CloudEvent, tag="slotstream.job.admitted", kw_only=True):
    data: Description


class Started(CloudEvent, tag="slotstream.job.started", kw_only=True):
    data: Description


class Updated(CloudEvent, tag="slotstream.job.updated", kw_only=True):
    """A job's queue, user or minimum changed, or a training job's roles or phase."""

    data: Description


class Finished(CloudEvent, tag="slotstream.job.finished", kw_only=True):
    data: Ending


class Placed(CloudEvent, tag="slotstream.job.placed", kw_only=True):
    data: Decision


class Bound(CloudEvent, tag="slotstream.job.bound", kw_only=True):
    data: Decision


class BindFailed(CloudEvent, tag="slotstream.job.bind-failed", kw_only=True):
    data: FailedDecision


class Waiting(CloudEvent, tag="slotstream.job.waiting", kw_only=True):
    data: Wait


class Preempted(CloudEvent, tag="slotstream.job.preempted", kw_only=True):
    data: Eviction


class IdleWarning(CloudEvent, tag="slotstream.job.idle-warning", kw_only=True):
    data: Idleness


class BudgetWarning(CloudEvent, tag="slotstream.job.budget-warning", kw_only=True):
    data: BudgetUse


class NodePassedOver(CloudEvent, tag="slotstream.job.node-passed-over", kw_only=True):
    data: NodeRejections


class EvictionWarning(CloudEvent, tag="slotstream.job.eviction-warning", kw_only=True):
    data: DueEviction


class Drained(CloudEvent, tag="slotstream.job.drained", kw_only=True):
    data: Drain


class Held(CloudEvent, tag="slotstream.job.held", kw_only=True):
    data: JobControl


class Released(CloudEvent, tag="slotstream.job.released", kw_only=True):
    data: JobControl


class Bumped(CloudEvent, tag="slotstream.job.bumped", kw_only=True):
    data: JobControl


class BumpCancelled(CloudEvent, tag="slotstream.job.bump-cancelled", kw_only=True):
    data: JobControl


class NodeMaintenance(CloudEvent, tag="slotstream.node.maintenance", kw_only=True):
    data: Maintenance


Event = (
    Submitted
    | Admitted
    | Started
    | Updated
    | Finished
    | Placed
    | Bound
    | BindFailed
    | Waiting
    | Preempted
    | IdleWarning
    | BudgetWarning
    | NodePassedOver
    | EvictionWarning
    | Drained
    | Held
    | Released
    | Bumped
    | BumpCancelled
    | NodeMaintenance
)

decode_event = msgspec.json.Decoder(Event).decode
