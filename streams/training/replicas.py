"""The pods of a training job, seen or expected."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from streams.kube.kubeflow import role_order


@dataclass(frozen=True, slots=True, kw_only=True)
class Replica:
    """One pod of a training job. Fields that are not yet known are empty."""

    job: str
    namespace: str
    pod: str
    role: str
    container: str
    exact_name: bool = True
    """False where `pod` names a batch Job, and so only begins the name of its pod."""
    uid: str = ""
    container_id: str = ""
    node: str = ""
    start: int | None = None
    end: int | None = None
    gpus: float = 0

    @property
    def short_name(self) -> str:
        """The pod's name without the job's, such as `worker-3`."""
        return self.pod.removeprefix(f"{self.job}-")


def replica_name(job: str, role: str, index: int) -> str:
    """The name that the operators give a replica's pod."""
    return f"{job}-launcher" if role == "Launcher" else f"{job}-{role.lower()}-{index}"


def expected_replicas(
    job: str, namespace: str, roles: Iterable[tuple[str, int, str]], start: int | None, launcher_is_job: bool
) -> Iterator[Replica]:
    """The pods that the operator will make for these roles, each given with its count and container."""
    for role, count, container in sorted(roles, key=lambda each: role_order(each[0])):
        launcher = role == "Launcher"
        for index in range(min(count, 1) if launcher else count):
            yield Replica(
                job=job,
                namespace=namespace,
                pod=replica_name(job, role, index),
                role=role,
                container=container,
                exact_name=not (launcher and launcher_is_job),
                start=start,
            )


def in_display_order(replicas: Iterable[Replica]) -> list[Replica]:
    """Sort by role and index. A recreated pod follows the one it replaced."""
    return sorted(
        replicas, key=lambda each: (role_order(each.role), len(each.pod), each.pod, each.start or 0)
    )
