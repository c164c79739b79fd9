"""What a pod's status says about when it held its node."""

from contextlib import suppress
from enum import IntEnum

from msgspec import Struct

from streams.errors import InvalidInputError
from streams.kubetypes.meta import Condition
from streams.kubetypes.node import Node
from streams.kubetypes.pod import ContainerState, Pod, PodStatus
from streams.model.task import BOUND, FAILED, PENDING, RELEASING, RUNNING, SUCCEEDED, UNKNOWN, TaskStatus
from streams.timestamps import SECOND, parse_time

_REASONS_AFTER_ADMISSION = ("", "DeadlineExceeded", "Evicted", "Preempting", "Terminated")
_SIGNAL_EXITS = (137, 143)
_DELETING_EVICTIONS = ("EvictionByEvictionAPI", "DeletionByTaintManager")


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
    """The last container's end; 0 unless every main container reports one, or an init container failed."""
    last_sign: int = 0
    """The latest time at which a container or a condition shows the pod on its node."""
    preempted: bool = False
    reason: str = ""
    """Why the kubelet refused or ended it."""
    admitted: bool = False
    """The kubelet has accepted it."""
    ready: bool = True
    restarts: bool = False
    """Its policy is to start containers again after exits such as these."""
    restarted_after: int = 0
    """The latest exit of a container that has since been started again, or waits for that."""
    killed: bool = False
    """A main container was ended by SIGTERM or SIGKILL."""
    sandbox_stopped: int = 0
    disrupted: int = 0
    """When it was marked for eviction."""
    drained: bool = False
    """It was being deleted by an eviction when it ended."""
    deadline: int = 0
    """The end of its deletion's grace period."""
    grace: int | None = None
    clock_lag: int = 0
    """How far the node's clock was behind when the pod arrived. The containers' times above are moved by it."""

    @property
    def deletion(self) -> int:
        """When the deletion was requested, or last hastened."""
        return max(self.deadline - (self.grace or 0), 0)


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
    if not pod.spec.node_name:
        return Lifetime(_task_status(pod.status.phase, terminating, PENDING), created, terminating)
    life = lifetime_on_node(pod.status, created, terminating)
    if metadata.deletion_timestamp:
        life.deadline = parse_time(metadata.deletion_timestamp)
        if metadata.deletion_grace_period_seconds is not None:
            life.grace = max(metadata.deletion_grace_period_seconds, 0) * SECOND
    if terminating or life.reason or life.disrupted:
        policies = {each.restart_policy or pod.spec.restart_policy for each in pod.spec.containers}
        life.restarts = "Always" in policies or ("OnFailure" in policies and life.status is FAILED)
    return life


def lifetime_on_node(status: PodStatus, created: int, terminating: bool = False) -> Lifetime:
    """Read a bound pod's status. One with `reason` or `disrupted` set needs `read_lifetime` to be complete."""
    life = Lifetime(
        _task_status(status.phase, terminating, BOUND), created, terminating, reason=status.reason
    )
    if status.start_time:
        life.clock_lag = _clock_lag(status)
    if status.container_statuses or status.init_container_statuses:
        _read_containers(life, status)
    # A kubelet gives a start time also to a pod that it refuses.
    life.admitted = bool(
        life.last_sign or status.phase == "Running" or (status.start_time and not life.reason)
    )
    life.preempted = status.reason == "Preempting"
    for condition in status.conditions:
        _read_condition(life, condition)
    if not life.start and status.start_time:
        life.start, life.start_source = parse_time(status.start_time), _START_TIME
    return life


def _clock_lag(status: PodStatus) -> int:
    """The API server stamps the binding and the kubelet `startTime`, which cannot really be the earlier."""
    for condition in status.conditions:
        if condition.type == "PodScheduled":
            lag = _time(condition.last_transition_time) - _time(status.start_time)
            return lag if lag > SECOND else 0
    return 0


def _read_condition(life: Lifetime, condition: Condition) -> None:
    time = _time(condition.last_transition_time)
    if condition.type == "PodScheduled":
        if time:
            life.start, life.start_source = time, _BINDING
    elif condition.type == "DisruptionTarget" and condition.status == "True":
        life.disrupted, life.last_sign = time, max(life.last_sign, time)
        life.preempted |= condition.reason == "PreemptionByScheduler"
        life.drained = condition.reason in _DELETING_EVICTIONS and not 0 < life.finished < time
        life.admitted |= condition.reason == "TerminationByKubelet"
    elif condition.type == "Ready" and condition.status == "False":
        life.ready, life.last_sign = False, max(life.last_sign, time)
        # A kubelet that restarts writes this condition also on the pods that it once refused.
        life.admitted |= life.reason in _REASONS_AFTER_ADMISSION
    elif condition.type == "PodReadyToStartContainers" and condition.status == "False":
        life.sandbox_stopped = time and time + life.clock_lag


def _read_containers(life: Lifetime, status: PodStatus) -> None:
    all_ended, last_end, lag = True, 0, life.clock_lag
    for container in status.container_statuses:
        started, ended, code = _run(container.state, lag)
        if started and (not life.running or started < life.running):
            life.running = started
        all_ended &= bool(ended)
        last_end, life.last_sign = max(last_end, ended), max(life.last_sign, started)
        life.killed |= code in _SIGNAL_EXITS
        if container.last_state:
            life.restarted_after = max(life.restarted_after, _run(container.last_state, lag)[1])
    never_ran = not (life.running or last_end or life.restarted_after)
    for container in status.init_container_statuses:
        _, ended, code = _run(container.state, lag)
        last_end = max(last_end, ended)
        all_ended |= never_ran and bool(ended and code)
        if container.last_state and never_ran:
            life.restarted_after = max(life.restarted_after, _run(container.last_state, lag)[1])
    life.finished = last_end if all_ended else 0
    life.last_sign = max(life.last_sign, last_end, life.restarted_after)


def _run(state: ContainerState | None, lag: int) -> tuple[int, int, int]:
    """Return a container's start, end and exit code."""
    if state and (ended := state.terminated):
        return _time(ended.started_at, lag), _time(ended.finished_at, lag), ended.exit_code
    return _time(state.running.started_at, lag) if state and state.running else 0, 0, 0


def _time(text: str | None, lag: int = 0) -> int:
    return parse_time(text) + lag if text else 0


def unreachable_since(node: Node) -> int | None:
    """Return when the control plane lost touch with the node's kubelet (0 if unstated), or None if it has not."""
    for condition in node.status.conditions:
        if condition.type == "Ready" and condition.status == "Unknown":
            with suppress(InvalidInputError):
                return _time(condition.last_transition_time)
            return 0
    return None
