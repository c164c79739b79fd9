"""How many pods must start together, by their controller's object.

A minimum counts only the pods that can exist before any of them is bound.
"""

from collections.abc import Collection, Iterator

from streams.kube.workloads.table import JOB_SET
from streams.kubetypes.controllers import BatchJobSpec, JobSet, RayCluster, ReplicatedJob
from streams.kubetypes.groups import NativeWorkload
from streams.kubetypes.kubeflow import PodTemplate
from streams.model import Resource, TaskInfo
from streams.model.pod_group import WholeGang
from streams.model.task import SUCCEEDED

EXCLUSIVE_TOPOLOGY = f"alpha.{JOB_SET}exclusive-topology"


def pods_at_once(spec: BatchJobSpec) -> int:
    return spec.parallelism if spec.completions is None else min(spec.parallelism, spec.completions)


def is_exclusive(job_set: JobSet, job: ReplicatedJob) -> bool:
    """Whether a webhook refuses to create each Job's other pods until its first is bound."""
    return EXCLUSIVE_TOPOLOGY in job_set.metadata.annotations | job.template.metadata.annotations


def whole_job_set(job_set: JobSet, tasks: Collection[TaskInfo]) -> WholeGang | None:
    """Add up the replicated jobs that are under way, if some of their pods follow a first that is just like them."""
    jobs = job_set.spec.replicated_jobs
    if not any(is_exclusive(job_set, job) and pods_at_once(job.template.spec) > 1 for job in jobs):
        return None
    ending = {task.role for task in tasks if task.status is SUCCEEDED}
    # The oldest pod of each role wins: later ones have the domain of their Job's first as a node selector.
    newest_first = sorted(
        tasks, key=lambda task: (task.created, len(task.shape.spec.node_selector)), reverse=True
    )
    shapes = {task.role: task.shape for task in newest_first if task.role not in ending}
    counts = {job.name: job.replicas * pods_at_once(job.template.spec) for job in jobs if job.name in shapes}
    if not counts:
        return None
    total = Resource()
    for name, count in counts.items():
        total.add(shapes[name].request.clone().multi(count))
    worker = shapes[next(iter(counts))] if len(counts) == 1 else None
    return WholeGang(total, sum(counts.values()), worker, job_set_minimum(job_set, counts))


def job_set_minimum(job_set: JobSet, begun: Collection[str]) -> int:
    """Count the pods of each stage that has begun. `begun` names the replicated jobs that have made a pod."""
    jobs = job_set.spec.replicated_jobs
    in_order = job_set.spec.startup_policy.startup_policy_order == "InOrder"

    def stage(job: ReplicatedJob) -> object:
        return job.name if in_order else frozenset((each.name, each.status) for each in job.depends_on)

    def size(job: ReplicatedJob) -> int:
        pods = pods_at_once(job.template.spec)
        return job.replicas * (min(pods, 1) if is_exclusive(job_set, job) else pods)

    stages = {stage(job) for job in jobs if job.name in begun}
    return sum(size(job) for job in jobs if stage(job) in stages)


def ray_workers(cluster: RayCluster, *, started: bool) -> Iterator[tuple[PodTemplate, int]]:
    """Yield each group's template and minimum. A cluster that runs can do without those beyond `minReplicas`."""
    elastic = started or cluster.spec.enable_in_tree_autoscaling
    for group in cluster.spec.worker_group_specs:
        replicas = min(max(group.min_replicas, 0 if elastic else group.replicas or 0), group.max_replicas)
        if not group.suspend:
            yield group.template, group.num_of_hosts * replicas


def ray_minimum(cluster: RayCluster, *, started: bool) -> int:
    """Count the head and the workers."""
    return 1 + sum(count for _, count in ray_workers(cluster, started=started))


def native_minimum(workload: NativeWorkload, group: str) -> int | None:
    """Return the minimum of one of the Workload's groups, or None if it has no such group."""
    for each in workload.spec.pod_groups:
        if each.name == group:
            return each.policy.gang.min_count if each.policy.gang else 1
    return None
