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
    if status.container_statuses:
        life.running, life.finished = _span(status.container_statuses)
    # Where the main containers ran but gave no end, an init container's end would be far too early.
    if status.init_container_statuses and (life.finished or not life.running):
        life.finished = max(life.finished, _span(status.init_container_statuses)[1])
    return life


def _span(containers: list[ContainerStatus]) -> tuple[int, int]:
    """The first start and the last end."""
    first = last = 0
    for container in containers:
        state = container.state
        ran = state and (state.running or state.terminated)
        if ran and ran.started_at:
            started = parse_time(ran.started_at)
            first = min(first or started, started or first)
        if state and state.terminated and state.terminated.finished_at:
            last = max(last, parse_time(state.terminated.finished_at))
    return first, last
