"""One run of a job, from its submission to its end."""

from typing import Literal

import msgspec

from streams.messages.base import Message
from streams.model.controls import JobControls


class Announced(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """What the latest event said of a job. A change to any of it causes an `updated` event."""

    queue: str
    user: str
    min_available: int
    training_checksum: int
    """Of its Kubeflow object's summary; 0 without one."""
    spared_because: str = ""
    gpus: float = 0.0


class JobRun(Message):
    """A run's identity and history: all that the objects now in the cluster cannot tell.

    The engine stores it as it is, so the fields' names on the wire must not change. A job whose pods come back
    after it has finished gets a new run.
    """

    uid: str
    namespace: str
    name: str
    submitted: int
    user: str
    kind: str
    workload: str
    """With `kind`, what it is billed as, such as the Deployment `web`."""
    owner_uid: str = ""
    started: int = 0
    ended: int = 0
    had_pods: bool = False
    gpu_hours: float = 0.0
    """Of its closed allocations."""
    successes: int = 0
    departed_successes: dict[str, int] = {}
    """By role, members that succeeded and were then deleted. They still count towards the minimum."""
    lost_member: bool = False
    """A member was seen to be deleted without having succeeded, and the gang has been short ever since."""
    failure: Literal["", "failed", "preempted"] = msgspec.field(default="", name="trouble")
    """The outcome of the last pod that failed or was preempted."""
    announced: Announced | None = msgspec.field(default=None, name="described")
    """None until the `submitted` event."""
    revision: int = 0
    """The number of `updated` events."""
    announced_admission: bool = msgspec.field(default=False, name="admitted")
    pods: int = 0
    gpus: float = 0.0
    """These two are the most pods that it has had at once, and what they asked for."""
    announced_start: bool = False
    finished: bool = False
    verdict: Literal["", "succeeded", "failed"] = ""
    """What its own object, such as a PyTorchJob, last said of its end."""
    announced_outcome: str = ""
    controls: JobControls | None = None
