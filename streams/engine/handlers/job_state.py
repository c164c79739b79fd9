"""What the engine keeps for each job, and where each part of a job's state lives.

| What | Its home | Written by | After a restart |
|---|---|---|---|
| Identity and history | `JobInfo.run` | `JobHandler`, `job_events` | Loaded |
| What its pods declare | `JobState.declared` | `PodDeclaredSpec.merge` | Read from the pods |
| What its objects declare | `JobInfo.pod_group`, `JobState.training` | `JobHandler` | Read from the objects |
| Queue, priority, minimum, topology | `JobInfo` | `JobSpecResolver` | Resolved from the two above |
| Tasks and their sums | `JobInfo` | `ClusterInfo` | Read from the pods |
| Admission | `JobInfo.admitted` | The scheduler, or a PodGroup's phase | As last announced |
"""

from msgspec import Struct, field

from streams.engine.handlers.job_spec import PodDeclaredSpec
from streams.engine.store import Stamp, StoredObject
from streams.kube.identity import Membership
from streams.kube.kubeflow import TrainingJob
from streams.model import JobInfo


class JobState(Struct, eq=False):
    """A job, with the inputs and bookkeeping that the scheduler has no need to see."""

    job: JobInfo
    stored: StoredObject
    """The row of the `objects` table whose memo is `job.run`."""
    declared: PodDeclaredSpec = field(default_factory=PodDeclaredSpec)
    training: TrainingJob | None = None
    recovered_until: Stamp = (0, 0, 0)
    """A recovered run already includes the events up to here, and must not count them again."""
    shared_labels: dict[str, str] | None = None
    shared_membership: Membership | None = None
    """These two are its latest pod's. The next pod reuses them if its own are equal, to save memory."""
