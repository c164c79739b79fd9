"""Ledger records, on `slotstream.ledger`. Each may arrive twice; none holds a sum of others."""

from typing import Annotated, Any, Literal

import msgspec

from streams.messages.base import Amount, FormatVersion, Instant, Message

Denominator = Annotated[int, msgspec.Meta(ge=1, le=2**63 - 1)]
Outcome = Literal["", "succeeded", "failed", "deleted", "preempted", "resized"]
CensusOf = Literal["pods", "nodes", "jobs", "queues"]


class Allocation(Message, tag="allocation", kw_only=True):
    """One pod holding one amount on one node. Per (cluster, uid, segment) the highest version wins."""

    v: FormatVersion = 1
    cluster: str
    uid: str
    segment: Amount = 0
    version: Amount = 0
    created: Instant
    """The pod's creation, or 0 if it gave none. Unlike `start`, the same in every version."""
    start: Instant
    end: Instant | None = None
    """Null while open: it then counts up to the cluster's latest mark."""
    estimated: bool = False
    outcome: Outcome = ""
    running_at: Instant | None = None
    terminating_at: Instant | None = None
    namespace: str
    pod: str
    node: str
    job: str = ""
    job_uid: str = ""
    workload: str = ""
    workload_kind: str = ""
    role: str = ""
    containers: dict[str, str] = {}
    """Container name to runtime id (empty until known), in the pod's order."""
    user: str = ""
    verified: bool = False
    """The user is the Namespace's, or an admission policy made sure of the name."""
    queue: str = "default"
    labels: list[str] = []
    pool: str = "default"
    model: str = ""
    instance_type: str = ""
    capacity_type: str = ""
    zone: str = ""
    gpu_numerator: Amount = 0
    gpu_denominator: Denominator = 1
    gpu_request: dict[str, str] = {}
    """The resources or annotations that asked for the GPUs, as written."""
    gpu_details: dict[str, Any] = {}
    """Dialect, cards and warnings, for `top node`."""
    cpu_milli: Amount = 0
    memory_bytes: Amount = 0


class NodeChange(Message, tag="node", kw_only=True):
    """A node from `time` until its next change. Per (cluster, node, time) the highest revision wins."""

    v: FormatVersion = 1
    cluster: str
    node: str
    time: Instant
    revision: Amount = 0
    present: bool = True
    ready: bool = True
    schedulable: bool = True
    pool: str = "default"
    model: str = ""
    instance_type: str = ""
    capacity_type: str = ""
    zone: str = ""
    gpus: float = 0
    """Physical GPUs, the unhealthy ones included."""
    unhealthy_gpus: float = 0
    cpu_milli: Amount = 0
    memory_bytes: Amount = 0
    gpu_details: dict[str, Any] = {}
    object: str = ""
    """The pruned Node as JSON."""


class Mark(Message, tag="mark", kw_only=True):
    """Pod events are complete up to `healthy`. It follows the records it covers; the highest one counts."""

    v: FormatVersion = 1
    cluster: str
    healthy: Instant
    live: bool
    uid: str = ""
    """The UID of the cluster's kube-system Namespace, where it is known."""


class Gap(Message, tag="gap", kw_only=True):
    """A time when pods were not watched. Keyed by (cluster, start); the latest end counts."""

    v: FormatVersion = 1
    cluster: str
    start: Instant
    end: Instant


class Census(Message, tag="census", kw_only=True):
    """All the pods or jobs (by UID), nodes or queues in a range of names, from a complete list.

    Any other in that range that is still open ended at the mark that precedes this record.
    """

    v: FormatVersion = 1
    cluster: str
    time: Instant
    of: CensusOf
    first: str
    before: str | None
    """Null in the last range."""
    names: list[str]


class Shortfall(Message):
    """A resource or limit that is short, in cores, bytes or whole units."""

    resource: str
    needed: float
    available: float
    """The most that any one node, or the limit, has left."""
    nodes: int = 0
    """How many of the nodes that the job could use lack it; 0 for a limit."""
    limit: str = ""
    """Whose limit it is, such as `the queue vision`."""


class Waiter(Message):
    """The current explanation of a waiting job."""

    job_uid: str
    reason: str
    message: str
    nodes: dict[str, int]
    usable_nodes: int
    shortfalls: list[Shortfall]
    expected_start: Instant | None
    pods: int = 0
    gpus: float = 0
    """`pods` and `gpus` are those of the whole job as it is now."""


class QueueState(Message, tag="queue", kw_only=True):
    """A queue from `time` on; keyed by (cluster, queue, time). Amounts are cores, bytes or whole units."""

    v: FormatVersion = 1
    cluster: str
    queue: str
    time: Instant
    present: bool = True
    defined: bool = True
    """False for a queue that jobs name although it does not exist."""
    parent: str = ""
    open: bool = True
    weight: int = 1
    guarantee: dict[str, float] = {}
    capability: dict[str, float] = {}
    deserved: dict[str, float] = {}
    allocated: dict[str, float] = {}
    """The key `gpus` holds physical GPUs of every dialect."""
    pending: dict[str, float] = {}
    running_jobs: int = 0
    waiting_jobs: int = 0
    line: list[Waiter] = []
    """The first waiting jobs, in the order in which they are tried."""
    history: dict[str, Any] = {}
    """Decayed past use and budgets of the queue and its users."""


class PolicyChange(Message, tag="policy", kw_only=True):
    """The scheduling policy from `time` on; keyed by (cluster, time, version)."""

    v: FormatVersion = 1
    cluster: str
    time: Instant
    version: Amount
    source: str
    """The host and the path of the configuration file."""
    changes: list[str]
    scheduling: str
    """That section of the file as JSON, without its defaults."""


class IdleShare(Message):
    """Free GPUs of one kind that are idle for one cause."""

    pool: str
    model: str
    instance_type: str
    capacity_type: str
    cause: str
    reason: str
    queue: str
    """Of the jobs that are held back, where the cause depends on it."""
    winnable: bool
    """Without this cause alone, a waiting job would have had these GPUs."""
    gpus: float


class IdleCauses(Message, tag="idle-causes", kw_only=True):
    """Why free GPUs are idle, from `time` until the cluster's next such record. Keyed by (cluster, time)."""

    v: FormatVersion = 1
    cluster: str
    time: Instant
    decides: bool
    """Our scheduler's decisions are carried out, so its waiting reasons are the real ones."""
    shares: list[IdleShare] = []
    """Idle GPUs go to these in order, and any beyond them had no demand."""
    waits: dict[str, str] = {}
    """By job UID, the cause of each wait that neither a `waiting` event nor a lack of free GPUs explains."""
    complete: bool = True
    """False if `waits` was cut short."""


class DeadLetter(Message, tag="dead-letter", kw_only=True):
    """Input that could not be applied, on `slotstream.dead-letters`."""

    v: FormatVersion = 1
    cluster: str
    place: str
    cause: str
    content: str = ""


Record = Allocation | NodeChange | Mark | Gap | Census | QueueState | PolicyChange | IdleCauses

decode_record = msgspec.json.Decoder(Record).decode
