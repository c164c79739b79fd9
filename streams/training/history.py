"""A training job as the history has it, also after the job and its pods are deleted."""

from dataclasses import dataclass
from math import fsum

import msgspec

from streams.errors import InvalidInputError
from streams.kube.kubeflow import canonical_role, main_container
from streams.messages.training import TrainingSummary
from streams.settings import Settings
from streams.timestamps import parse_time
from streams.training.logs.links import LogLinks, job_links
from streams.training.replicas import Replica
from streams.warehouse import Row, Warehouse
from streams.warehouse.queries.job_pods import find_run, last_training_summary, replicas_of, runs_named


@dataclass(frozen=True, slots=True)
class JobHistory:
    latest: Row
    """The job's last run, from the `jobs` view."""
    job_uids: list[str]
    """A job whose pods were all replaced has had several runs."""
    summary: TrainingSummary | None
    replicas: list[Replica]
    gpu_hours: float


def job_log_links(warehouse: Warehouse, settings: Settings, cluster: str, job_uid: str) -> LogLinks:
    """The links of one run of any job; none for a run that is not stored."""
    run = find_run(warehouse, cluster, job_uid)
    if run is None:
        return LogLinks()
    history = _history(warehouse, [run], _summary(warehouse, run))
    return job_links(run["job"], run["namespace"], history.summary, history.replicas, settings.training.links)


def find_history(
    warehouse: Warehouse, cluster: str | None, namespace: str, name: str, created: str | None = None
) -> JobHistory | None:
    """Find the job created at `created`, else the last of that name. Earlier jobs of the name are left out."""
    runs = runs_named(warehouse, cluster, namespace, name)
    if len(clusters := sorted({run["cluster"] for run in runs})) > 1:
        raise InvalidInputError(f"{namespace}/{name} is in {' and '.join(clusters)}: choose with --cluster")
    if not runs:
        return None
    summary = _summary(warehouse, runs[-1])
    created = created or (summary.created if summary else None)
    since = parse_time(created) if created else runs[-1]["submitted_ms"]
    runs = [run for run in runs if run["submitted_ms"] >= since]
    return _history(warehouse, runs, summary) if runs else None


def _summary(warehouse: Warehouse, run: Row) -> TrainingSummary | None:
    stored = last_training_summary(warehouse, run["cluster"], run["job_uid"])
    return msgspec.json.decode(stored, type=TrainingSummary) if stored else None


def _history(warehouse: Warehouse, runs: list[Row], summary: TrainingSummary | None) -> JobHistory:
    latest, job_uids = runs[-1], [run["job_uid"] for run in runs]
    containers = {each.role: each.container for each in summary.roles} if summary else {}
    rows = replicas_of(warehouse, latest["cluster"], job_uids)
    replicas = []
    for row in rows:
        role = canonical_role(row["role_name"])
        container = main_container(row["container_ids"], containers.get(role, ""))
        replicas.append(
            Replica(
                job=latest["workload"] or latest["job"],
                namespace=latest["namespace"],
                pod=row["pod_name"],
                role=role,
                container=container,
                uid=row["uid"],
                container_id=row["container_ids"].get(container, ""),
                node=row["node_name"],
                start=row["first_ms"],
                end=row["last_ms"],
                gpus=float(row["held_gpus"]),
            )
        )
    return JobHistory(latest, job_uids, summary, replicas, fsum(row["total_gpu_hours"] for row in rows))
