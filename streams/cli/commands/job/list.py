"""`slotstream job list`."""

import asyncio
from collections.abc import Iterator

import click
import msgspec

from streams.answers.jobs import JobSummary
from streams.cli.commands.job._lookup import offline_option
from streams.cli.options import Common, cluster_options, output_option, report_options
from streams.cli.render.output import note, print_rows
from streams.cli.sources import open_source
from streams.connector import KubeClient
from streams.connector.kubeflow.jobs import list_jobs, runtime_of
from streams.errors import InvalidInputError, SlotstreamError
from streams.kube.gpu import GpuCatalog
from streams.kube.identity import QUEUE
from streams.messages.base import Message
from streams.messages.training import TrainingSummary
from streams.questions import jobs as questions
from streams.training.manifests.device_claims import claimed_gpus
from streams.training.manifests.generate import USER_ANNOTATION
from streams.training.manifests.rules import check_namespace
from streams.training.summaries import summarize

_FINISHED_SEARCHED = 1000
_COLUMNS = {
    **{name: name.upper() for name in ("namespace", "name", "kind", "phase", "roles", "gpus")},
    "gpuHours": "GPU-HOURS",
    **{name: name.upper() for name in ("user", "queue", "created", "waiting")},
}


class _Row(Message):
    namespace: str
    name: str
    kind: str
    phase: str
    roles: str
    gpus: float
    created: str | None
    user: str | None = None
    queue: str | None = None
    gpu_hours: float | None = None
    waiting: str | None = None


@click.command("list")
@report_options
@cluster_options
@output_option
@offline_option
@click.option("-n", "--namespace", default="", metavar="NAME", help="By default the context's.")
@click.option("-A", "--all-namespaces", is_flag=True, help="In every namespace.")
@click.option("--user", help="Only this user's.")
def command(
    common: Common,
    kubeconfig: str | None,
    context: str | None,
    output: str,
    offline: bool,
    namespace: str,
    all_namespaces: bool,
    user: str | None,
) -> None:
    """List the cluster's training jobs, with GPU-hours and why they wait from the history."""
    check_namespace(namespace or "default")
    namespace = "" if all_namespaces else namespace
    live, recorded, missing = None, None, []
    try:
        if not offline:
            client = KubeClient(kubeconfig, context)
            where = "" if all_namespaces else namespace or client.namespace
            live, namespace = asyncio.run(_in_cluster(client, where, GpuCatalog(common.settings.gpus))), where
    except SlotstreamError as error:
        if kubeconfig or context:
            raise
        missing.append(f"the cluster could not be asked: {error}")
    try:
        recorded = _in_history(common, namespace)
    except SlotstreamError as error:
        if common.data or common.clickhouse or common.server:
            raise
        missing.append(str(error))
    if live is None and recorded is None:
        raise InvalidInputError("; ".join(missing))
    rows = [row for row in _combined(live, recorded or []) if user in (None, row.user)]
    rows.sort(key=lambda row: (row.namespace, row.created or "", row.name))
    if rows or output != "table":
        print_rows(msgspec.to_builtins(rows), _COLUMNS, output)
    else:
        note(f"No training job in {namespace}; -A looks everywhere." if namespace else "No training job.")
    for cause in missing:
        note(cause)


async def _in_cluster(client: KubeClient, namespace: str, gpus: GpuCatalog) -> list[_Row]:
    rows = []
    async with client:
        for job in await list_jobs(client, namespace):
            metadata, summary = job["metadata"], summarize(job, gpus, await runtime_of(client, job))
            row = _row(metadata["namespace"], metadata["name"], summary)
            marks = metadata.get("annotations", {}) | metadata.get("labels", {})
            row.user, row.queue = marks.get(USER_ANNOTATION), marks.get(QUEUE)
            row.gpus += claimed_gpus(job)
            rows.append(row)
    return rows


def _in_history(common: Common, namespace: str) -> list[JobSummary]:
    wanted = questions.JobListParameters(
        cluster=common.cluster, namespace=namespace or None, finished=_FINISHED_SEARCHED
    )
    with open_source(common) as source:
        return source.ask(questions.jobs, wanted)


def _combined(live: list[_Row] | None, runs: list[JobSummary]) -> Iterator[_Row]:
    """Yield the cluster's jobs, or else the history's. A job may have had several runs, the latest first."""
    rows = {(row.namespace, row.name, row.created): row for row in live or ()}
    for run in runs:
        if run.training is None:
            continue
        key = (run.namespace, run.job, run.training.created)
        if live is None and key not in rows:
            rows[key] = _row(run.namespace, run.job, run.training)
            rows[key].phase = run.phase
        if row := rows.get(key):
            if row.gpu_hours is None:
                row.user, row.queue = run.user, run.queue
                row.waiting = run.waiting.reason if run.waiting else None
            row.gpu_hours = (row.gpu_hours or 0) + run.gpu_hours
    yield from rows.values()


def _row(namespace: str, name: str, summary: TrainingSummary) -> _Row:
    roles = ",".join(f"{each.role}:{each.replicas}" for each in summary.roles)
    return _Row(namespace, name, summary.kind, summary.phase.value, roles, summary.gpus, summary.created)
