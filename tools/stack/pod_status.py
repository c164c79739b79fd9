"""A simulated pod's status, written as a real kubelet writes it."""

from typing import Any

from streams.connector.client.clock import timestamp
from streams.kubetypes.pod import Container, Pod

State = dict[str, dict[str, Any]]
_INITIALIZING: State = {"waiting": {"reason": "PodInitializing"}}
_NEVER_STARTED: State = {"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}}


class SimulatedStatus:
    """All main containers and sidecars start and exit together. Other init containers take no time."""

    def __init__(self, pod: Pod) -> None:
        self.phase = pod.status.phase
        self.reason = ""
        self._pod = pod
        self._start_time = pod.status.start_time or timestamp()
        self._state = (
            {"running": {"startedAt": self._start_time}} if self.phase == "Running" else _INITIALIZING
        )
        self._last_state: State = {}
        self._init_code = 0
        self._refused = False

    @property
    def is_running(self) -> bool:
        return "running" in self._state

    def refuse(self) -> None:
        self.phase, self.reason, self._refused = "Failed", "UnexpectedAdmissionError", True

    def fail_init(self) -> None:
        self.phase, self._init_code = "Failed", 1

    def start(self) -> None:
        self.phase, self._state = "Running", {"running": {"startedAt": timestamp()}}

    def exit(self, code: int) -> None:
        self._state = {"terminated": {**self._state["running"], "exitCode": code, "finishedAt": timestamp()}}

    def wait(self, reason: str) -> None:
        if "terminated" in self._state:
            self._last_state = self._state
        self._state = {"waiting": {"reason": reason}}

    def end(self) -> None:
        """The phase follows the exit code, also for a deleted pod. One that awaited a restart shows its crash."""
        if "waiting" in self._state:
            self._state, self._last_state = self._last_state or _NEVER_STARTED, {}
        self.phase = "Failed" if self.reason or self._state["terminated"]["exitCode"] else "Succeeded"

    def as_patch(self) -> dict[str, Any]:
        status = {"phase": self.phase, "reason": self.reason, "startTime": self._start_time}
        if self._refused:
            return status
        conditions = {
            "Ready": self.is_running,
            "PodReadyToStartContainers": self.phase in ("Pending", "Running"),
        }
        spec = self._pod.spec
        return status | {
            "conditions": [
                {"type": name, "status": str(true), "lastTransitionTime": timestamp()}
                for name, true in conditions.items()
            ],
            "containerStatuses": [self._of(each, self._state, self._last_state) for each in spec.containers],
            "initContainerStatuses": [self._of_init(each) for each in spec.init_containers],
        }

    def _of_init(self, container: Container) -> dict[str, Any]:
        if container.restart_policy == "Always":
            return self._of(container, self._state, self._last_state)
        ended = {"exitCode": self._init_code, "startedAt": self._start_time, "finishedAt": self._start_time}
        return self._of(container, {"terminated": ended}, {})

    def _of(self, container: Container, state: State, last_state: State) -> dict[str, Any]:
        has_run = last_state or state not in (_NEVER_STARTED, {"waiting": state.get("waiting")})
        return {
            "name": container.name,
            "containerID": f"simulated://{self._pod.metadata.uid}-{container.name}" if has_run else "",
            "ready": "running" in state,
            "state": state,
            "lastState": last_state,
        }
