"""What a pod's status says about when it held its node."""

from dataclasses import dataclass
from enum import IntEnum

from streams.kube.objects.pod import ContainerStatus, Pod
from streams.model.task import BOUND, FAILED, PENDING, RELEASING, RUNNING, SUCCEEDED, UNKNOWN, TaskStatus
from streams.timestamps import parse_time


class StartSource(IntEnum):
    """From worst to best."""

    FIRST_SEEN = 0
    START_TIME = 1
    BINDING = 2


_FIRST_SEEN, _START_TIME, _BINDING = StartSource


@dataclass(slots=True)
class Lifetime:
    """Times are 0 where the pod does not give them."""

    status: TaskStatus
    created: int
    start: int = 0
    start_source: StartSource = _FIRST_SEEN
    running: int = 0
    finished: int = 0
    """Only if no main container may have outlived it."""
    last_sign: int = 0
    """The latest start or end of any container."""
    preempted: bool = False


def task_status(pod: Pod) -> TaskStatus:
    phase = pod.status.phase
    if phase == "Succeeded":
        return SUCCEEDED
    if phase == "Failed":
        return FAILED
    if phase not in ("Pending", "Running"):
        return UNKNOWN
    if pod.metadata.deletion_timestamp:
        return RELEASING
    if phase == "Running":
        return RUNNING
    return BOUND if pod.spec.node_name else PENDING


def read_lifetime(pod: Pod) -> Lifetime:
    created, status = pod.metadata.creation_timestamp, pod.status
    life = Lifetime(task_status(pod), parse_time(created) if created else 0)
    if not pod.spec.node_name:
        return life
    for condition in status.conditions:
        if condition.type == "PodScheduled" and condition.last_transition_time:
            life.start, life.start_source = parse_time(condition.last_transition_time), _BINDING
        elif condition.reason == "PreemptionByScheduler":
            life.preempted = True
    if not life.start and status.start_time:
        life.start, life.start_source = parse_time(status.start_time), _START_TIME
    all_ended = True
    if status.container_statuses:
        life.running, life.last_sign, all_ended = _span(status.container_statuses)
    if status.init_container_statuses:
        life.last_sign = max(life.last_sign, _span(status.init_container_statuses)[1])
    life.finished = life.last_sign if all_ended else 0
    life.last_sign = max(life.last_sign, life.running)
    return life


def _span(containers: list[ContainerStatus]) -> tuple[int, int, bool]:
    """The first start, the last end, and whether every container has an end."""
    first = last = 0
    all_ended = True
    for container in containers:
        state = container.state
        ran = state and (state.running or state.terminated)
        if ran and ran.started_at:
            started = parse_time(ran.started_at)
            first = min(first or started, started or first)
        ending = state and state.terminated and state.terminated.finished_at
        ended = parse_time(ending) if ending else 0
        last, all_ended = max(last, ended), all_ended and ended > 0
    return first, last, all_ended
