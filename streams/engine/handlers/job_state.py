"""What the engine keeps for each job, and where each part of a job's state lives.

| What | Its home | Written by | After a restart |
|---|---|---|---|
| Identity and history | `JobInfo.run` | `JobHandler`, `job_events` | Loaded |
| What its pods declare | `JobState.declared` | `PodDeclaredSpec.merge` | Read from the pods |
| What its objects declare | `JobInfo.pod_group`, `JobState.training` | `JobHandler` | Read from the objects |
| Queue, priority, minimum, topology | `JobInfo` | `JobSpecResolver` | Resolved from the two above |
| Tasks and their sums | `JobInfo` | `ClusterInfo` | Read from the pods |
| Hold and bump | `JobInfo.run.controls` | `ControlHandler` | Loaded, and compared with the annotations |
| Admission | `JobInfo.admitted` | The scheduler, or a PodGroup's phase | As last announced |
"""

from msgspec import Struct, field

from streams.engine.handlers.declared import PodDeclaredSpec
from streams.engine.store import Stamp, StoredObject
from streams.kube.identity import Membership
from streams.kube.kubeflow import TrainingJob
from streams.kube.workloads.verdicts import Verdict
from streams.kubetypes.controllers import BatchJob
from streams.model import JobInfo


class JobState(Struct, eq=False):
    """A job, with the inputs and bookkeeping that the scheduler has no need to see."""

    job: JobInfo
    stored: StoredObject
    """The row of the `objects` table whose memo is `job.run`."""
    declared: PodDeclaredSpec = field(default_factory=PodDeclaredSpec)
    training: TrainingJob | None = None
    batch_job: BatchJob | None = None
    """The Job that makes its pods. It tells whether more are to come."""
    verdict: Verdict = ""
    """How its Job, JobSet, TrainJob or RayJob says that it ended."""
    preempted_by_kueue: bool = False
    stated_gpus: float = 0
    """The GPUs of its minimum according to its objects. It stands in until the pods exist."""
    wave_size: int = 1
    """The minimum, before `last_wave` lowers it."""
    last_wave: int = 0
    """The completions that its Job had left when none of its pods last held a node."""
    group_due: int = 0
    """When it stops waiting for Volcano's controller to make its PodGroup."""
    recovered_until: Stamp = (0, 0, 0)
    """A recovered run already includes the events up to here, and must not count them again."""
    controller_holds: tuple[dict[str, str], ...] = ()
    pod_holds: dict[str, dict[str, str]] | None = None
    """These two are the annotations that mention a hold: of its controller's objects, and of its pods by UID."""
    shared_labels: dict[str, str] | None = None
    shared_membership: Membership | None = None
    """These two are its latest pod's. The next pod reuses them if its own are equal, to save memory."""

    @property
    def expects_pods(self) -> bool:
        """Whether its Job is still at work, and so will make pods although none may be left now."""
        found = self.batch_job
        return bool(found and not self.verdict and not found.metadata.deletion_timestamp)
