"""What the engine asks of its connector besides binds and evictions, on `slotstream.control`."""

import msgspec

from streams.messages.base import FormatVersion, Message
from streams.messages.events import Suspension


class Request(Message, kw_only=True):
    v: FormatVersion = 1
    cluster: str
    epoch: str


class Epoch(Request, tag="epoch", kw_only=True):
    """Asks the connector to finish its writes, acknowledge, and show their effects. Repeated until acknowledged."""


class Relist(Request, tag="relist", kw_only=True):
    """Asks the connector to list again, because frames were lost. Applies in every mode and epoch."""

    cause: str


class WaitingPod(Message):
    pod: str
    uid: str
    nominated_node: str = ""


class PodsStatus(Request, tag="pods-status", kw_only=True):
    """`PodScheduled=False` with this reason, for those of the pods that are still unbound."""

    namespace: str
    pods: list[WaitingPod]
    reason: str
    message: str


class GroupStatus(Request, tag="group-status", kw_only=True):
    """A PodGroup's status. The phase is Volcano's; `message` is empty unless the group waits."""

    kind: str
    namespace: str
    name: str
    uid: str
    phase: str
    running: int
    succeeded: int
    failed: int
    reason: str = ""
    message: str = ""


class QueueStatus(Request, tag="queue-status", kw_only=True):
    kind: str
    name: str
    state: str
    groups: dict[str, int]
    """PodGroups by lower-case phase."""
    allocated: dict[str, str]


class ResumeJob(Request, tag="resume-job", kw_only=True):
    """Asks the connector to undo its suspension of a job."""

    namespace: str
    job: Suspension


Control = Epoch | Relist | PodsStatus | GroupStatus | QueueStatus | ResumeJob

decode_control = msgspec.json.Decoder(Control).decode


def signed(author: str, reason: str) -> str:
    """Return the words that follow the name of a control, such as ` by alice: wrong data`."""
    return (f" by {author}" if author else "") + (f": {reason}" if reason else "")
