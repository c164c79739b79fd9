"""Values of the public tables. Amounts are cores, bytes or whole units."""

from streams.messages.base import FormatVersion, Message


class NodeRow(Message, kw_only=True):
    """On `slotstream.nodes`, keyed `cluster/node`. Placed pods count as used before they are bound."""

    v: FormatVersion = 1
    cluster: str
    name: str
    state: str
    schedulable: bool
    pods: int
    gpus: float
    used_gpus: float
    allocatable: dict[str, float]
    used: dict[str, float]
    idle: dict[str, float]
    releasing: dict[str, float]
    pipelined: dict[str, float]


class JobRow(Message, kw_only=True):
    """On `slotstream.jobs`, keyed `cluster/namespace/job`."""

    v: FormatVersion = 1
    cluster: str
    namespace: str
    name: str
    job_uid: str
    queue: str
    user: str
    min_available: int
    ready: bool
    tasks: dict[str, int]
    """Pods by status, such as `Running`."""
    allocated: dict[str, float]
    total_request: dict[str, float]
