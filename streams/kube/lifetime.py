"""What a pod's status says about when it held its node."""

from enum import IntEnum

from msgspec import Struct

from streams.kubetypes.pod import ContainerStatus, Pod, PodStatus
from streams.model.task import BOUND, FAILED, PENDING, RELEASING, RUNNING, SUCCEEDED, UNKNOWN, TaskStatus
from streams.timestamps import parse_time


class StartSource(IntEnum):
    """Where a pod's start time came from, from worst to best."""

    FIRST_SEEN = 0
    START_TIME = 1
    BINDING = 2


_FIRST_SEEN, _START_TIME, _BINDING = StartSource


class Lifetime(Struct, gc=False):
    """A pod's status and times. A time is 0 where the pod does not give it."""

    status: TaskStatus
    created: int
    terminating: bool
    start: int = 0
    start_source: StartSource = _FIRST_SEEN
    running: int = 0
    finished: int = 0
    """The last container's end; 0 unless every main container reports one."""
    last_sign: int = 0
    """The latest start or end of any container."""
    preempted: bool = False


def _task_status(phase: str, terminating: bool, otherwise: TaskStatus) -> TaskStatus:
    if phase == "Succeeded":
        return SUCCEEDED
    if phase == "Failed":
        return FAILED
    if phase not in ("Pending", "Running"):
        return UNKNOWN
    if terminating:
        return RELEASING
    return RUNNING if phase == "Running" else otherwise


def read_lifetime(pod: Pod) -> Lifetime:
    metadata = pod.metadata
    created = parse_time(metadata.creation_timestamp) if metadata.creation_timestamp else 0
    terminating = bool(metadata.deletion_timestamp)
    if pod.spec.node_name:
        return lifetime_on_node(pod.status, created, terminating)
    return Lifetime(_task_status(pod.status.phase, terminating, PENDING), created, terminating)


def lifetime_on_node(status: PodStatus, created: int, terminating: bool = False) -> Lifetime:
    life = Lifetime(_task_status(status.phase, terminating, BOUND), created, terminating)
    for condition in status.conditions:
        if condition.type == "PodScheduled" and condition.last_transition_time:
            life.start, life.start_source = parse_time(condition.last_transition_time), _BINDING
        elif condition.reason == "PreemptionByScheduler":
            life.preempted = True
    if not life.start and status.start_time:
        life.start, life.start_source = parse_time(status.start_time), _START_TIME
    if not (status.container_statuses or status.init_container_statuses):
        return life
    all_ended = True
    if status.container_statuses:
        life.running, life.last_sign, all_ended = _span(status.container_statuses)
    if status.init_container_statuses:
        life.last_sign = max(life.last_sign, _span(status.init_container_statuses)[1])
    life.finished = life.last_sign if all_ended else 0
    if life.running > life.last_sign:
        life.last_sign = life.running
    return life


def _span(containers: list[ContainerStatus]) -> tuple[int, int, bool]:
    """Return the first start, the last end, and whether every container has ended."""
    first = last = 0
    all_ended = True
    for container in containers:
        state = container.state
        ran = state and (state.running or state.terminated)
        if ran and ran.started_at:
            started = parse_time(ran.started_at)
            if not first or 0 < started < first:
                first = started
        ending = state and state.terminated and state.terminated.finished_at
        ended = parse_time(ending) if ending else 0
        if ended > last:
            last = ended
        elif not ended:
            all_ended = False
    return first, last, all_ended
