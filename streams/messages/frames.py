"""Frames: what a connector or a replay sends to the engine, on `slotstream.cluster-events`."""

from typing import Any, Literal

import msgspec

from streams.messages.base import Amount, FormatVersion, Instant, Message


class Put(Message, tag="put", omit_defaults=True):
    """The current state of an object, pruned. `kind` is a name from `streams.kube.kinds`."""

    kind: str
    object: msgspec.Raw


class Delete(Message, tag="delete", omit_defaults=True):
    """The last state of a deleted object. `last_seen` is set when the deletion itself was missed."""

    kind: str
    object: msgspec.Raw
    last_seen: Instant | None = None


class Unreadable(Message, tag="unreadable"):
    """An object that exists but could not be pruned. A list counts it as seen."""

    kind: str
    uid: str
    cause: str


class ListBegin(Message, tag="list-begin"):
    """Until the matching end, every `Put` and `Unreadable` of this kind is an item of the list."""

    kind: str
    id: str


class ListEnd(Message, tag="list-end"):
    """Ends a list. If all `count` items arrived, objects that it lacked are treated as deleted."""

    kind: str
    id: str
    count: int


class Acknowledged(Message, tag="acknowledged"):
    """The connector has finished its writes, and from here on accepts only this epoch's decisions."""

    epoch: str


class Synced(Message, tag="synced"):
    """Every kind is listed, resumed or unavailable. With an epoch, the writes of all earlier ones have been shown."""

    epoch: str | None = None
    may_not_suspend: list[str] = []
    """The kinds of job that the connector lacks the right to suspend."""


class Refusal(Message):
    uid: str
    message: str


class BindResult(Message, tag="bind-result"):
    """The pods of a `placed` event that are definitely not bound, those never tried included."""

    decision: str
    refused: list[Refusal]
    expired: bool = False


class EvictResult(Message, tag="evict-result"):
    """The victims of a `preempted` event that are definitely not evicted."""

    decision: str
    refused: list[Refusal]


class Clock(Message, tag="clock"):
    """Replay only: the events that follow were seen at this time."""

    time: Instant


class Cycle(Message, tag="cycle"):
    """Replay only: a step is complete and a scheduling cycle runs."""


class PastUse(Message):
    """GPU-milliseconds of one user in one queue."""

    queue: str
    user: str
    decayed: float
    by_period: dict[str, float]
    """Since the start of the current `daily`, `weekly` and `monthly` period."""


class PastCharges(Message):
    """What one user's use of one queue adds to one team's invoice, by period of the billing zone."""

    queue: str
    user: str
    team: str
    gpu_ms: dict[str, float]
    cost: dict[str, float]


class UsageSnapshot(Message, tag="usage"):
    """What the warehouse knows of GPU use up to `until`. The engine adds what happened since."""

    until: Instant
    uses: list[PastUse]
    charges: list[PastCharges] = []
    billing: dict[str, Any] | None = None
    """The stored billing rules, by which `charges` were made. Both are given only if a budget needs them."""


class Configure(Message, tag="configure"):
    """The scheduling policy from here on, unless one of this or a later version has come before."""

    version: Amount
    time: Instant
    read_at: Instant
    """When its file was read. A worker whose own file is older does not replace it."""
    source: str
    """The host and the path of that file."""
    scheduling: dict[str, Any]
    """That section of the configuration, without its defaults."""


class IdlePod(Message):
    uid: str
    node: str
    peak: float
    """Its highest sample of utilization, from 0 to 1. Each is the mean over its GPUs."""


class IdleSnapshot(Message, tag="idle"):
    """The pods that were sampled without a gap from `since` to `time`, and were always below the threshold."""

    since: Instant
    time: Instant
    expires: Instant
    """By then the next one is overdue, and this one says nothing any more."""
    threshold: float
    pods: list[IdlePod]


FrameEvent = (
    Put
    | Delete
    | Unreadable
    | ListBegin
    | ListEnd
    | Acknowledged
    | Synced
    | BindResult
    | EvictResult
    | Clock
    | Cycle
    | UsageSnapshot
    | Configure
    | IdleSnapshot
)


class Frame(Message, kw_only=True):
    """Many events in one record. A frame without events is a heartbeat."""

    v: FormatVersion = 1
    cluster: str
    term: int
    """Rises with each new connector or replay. 0 marks a frame outside the sequence: usage and policy."""
    sequence: int
    """Counts from 1 within a term."""
    time: Instant
    """When the events were seen; in a replay, the time of the first step."""
    healthy: Instant = 0
    """Up to when pod events are known to be complete, this frame included. A replay uses its clock."""
    versions: dict[str, str] = {}
    """By kind, the resource version from which a watch resumes after this frame."""
    replay: Literal["observe", "shadow"] | None = None
    """The mode of the replay that sent this frame; null from a live cluster."""
    cluster_uid: str = ""
    """The UID of the kube-system Namespace of the cluster that the connector watches."""
    start_over: bool = False
    """The engine drops its state as this term begins."""
    unavailable: dict[str, str] = {}
    """The kinds that cannot be listed or watched at present, each with the cause."""
    events: list[FrameEvent] = []


decode_frame = msgspec.json.Decoder(Frame).decode
