"""The public `nodes` and `jobs` tables: current totals, written for changed keys only."""

from streams.engine.outputs import TableWrite
from streams.messages.base import encode
from streams.messages.tables import JobRow, NodeRow
from streams.model import ClusterInfo, JobInfo, NodeInfo, TaskStatus
from streams.model.resource import CARD, GPUS

_STATUS_NAMES = {status: str(status) for status in TaskStatus}


class Tables:
    def __init__(self, name: str) -> None:
        self._name = name
        # Jobs of different kinds may share a name, and so a row. The latest to change is shown.
        self._jobs_by_row: dict[str, list[JobInfo]] = {}

    def node_writes(self, cluster: ClusterInfo) -> list[TableWrite]:
        names, cluster.changed_nodes = cluster.changed_nodes, {}
        return [(f"{self._name}/{name}", self._node_row(cluster.nodes.get(name))) for name in names]

    def job_writes(self, cluster: ClusterInfo) -> list[TableWrite]:
        jobs, cluster.changed_jobs = cluster.changed_jobs, {}
        writes: list[TableWrite] = []
        for job in jobs.values():
            key = f"{self._name}/{job.namespace}/{job.name}"
            earlier = self._jobs_by_row.pop(key, None)
            shown = [each for each in earlier if each.key != job.key] if earlier else []
            if job.key in cluster.jobs:
                shown.append(job)
            if shown:
                self._jobs_by_row[key] = shown
            writes.append((key, self._job_row(shown[-1]) if shown else None))
        return writes

    def _node_row(self, node: NodeInfo | None) -> bytes | None:
        if node is None or node.node is None:
            return None
        row = NodeRow(
            cluster=self._name,
            name=node.name,
            state=str(node.state.phase),
            schedulable=not node.node.spec.unschedulable,
            pods=len(node.tasks) - node.pipelined_tasks,
            gpus=float(node.gpus.total),
            used_gpus=node.used.get(GPUS) / CARD,
            allocatable=node.allocatable.in_wholes(),
            used=node.used.in_wholes(),
            idle={name: max(0, amount) for name, amount in node.idle.in_wholes().items()},
            releasing=node.releasing.in_wholes() if node.releasing_tasks else {},
            pipelined=node.pipelined.in_wholes() if node.pipelined_tasks else {},
        )
        return encode(row)

    def _job_row(self, job: JobInfo) -> bytes:
        row = JobRow(
            cluster=self._name,
            namespace=job.namespace,
            name=job.name,
            job_uid=job.uid,
            queue=job.queue,
            user=job.user,
            min_available=job.min_available,
            ready=job.ready(),
            tasks={_STATUS_NAMES[status]: len(tasks) for status, tasks in job.task_status_index.items()},
            allocated=job.allocated.in_wholes(),
            total_request=job.total_request.in_wholes(),
        )
        return encode(row)
