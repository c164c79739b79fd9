"""Finds the job that `job status`, `job logs` and `job delete` are given."""

import asyncio
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click

from streams.cli.options import Common, cluster_options
from streams.cli.render.output import note
from streams.cli.sources import open_source
from streams.connector import KubeClient
from streams.connector.kubeflow.jobs import find_jobs, pods_of, runtime_of
from streams.errors import InvalidInputError, SlotstreamError
from streams.kube.gpu import GpuCatalog
from streams.questions.logs import JobName, StoredJob, stored_job
from streams.training.kinds import JOB_KINDS, JobKind
from streams.training.live import LiveJob, read_live_job
from streams.training.manifests.frameworks import Manifest
from streams.training.manifests.rules import check_namespace, check_object_name, require


@dataclass(slots=True)
class Target:
    """The job that a command line names, and the cluster in which to look for it."""

    name: str
    namespace: str
    """Empty until `connect` has read the context's."""
    kind: JobKind | None
    kubeconfig: str | None
    context: str | None

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    def connect(self) -> KubeClient:
        client = KubeClient(self.kubeconfig, self.context)
        self.namespace = self.namespace or client.namespace
        return client

    async def find(self, client: KubeClient) -> Manifest | None:
        jobs = await find_jobs(client, self.namespace, self.name, self.kind)
        kinds = " and a ".join(job["kind"] for job in jobs)
        require(len(jobs) <= 1, f"{self} is both a {kinds}: choose with --kind")
        return jobs[0] if jobs else None

    async def get(self, client: KubeClient) -> Manifest:
        job = await self.find(client)
        if job is None:
            raise InvalidInputError(f"the cluster has no training job {self}: check the name and namespace")
        return job


def target_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add what names a job, and pass it to the command as `target`."""

    @click.argument("name", metavar="[NAMESPACE/]NAME")
    @click.option("-n", "--namespace", default="", metavar="NAME", help="By default the context's.")
    @click.option("--kind", type=click.Choice(list(JOB_KINDS)), help="Where two kinds share the name.")
    @cluster_options
    @functools.wraps(command)
    def with_target(
        *arguments: Any,
        name: str,
        namespace: str,
        kind: str | None,
        kubeconfig: str | None,
        context: str | None,
        **options: Any,
    ) -> Any:
        prefix, _, name = name.rpartition("/")
        require(
            not prefix or namespace in ("", prefix), f"the namespace is both {prefix!r} and {namespace!r}"
        )
        check_object_name("job name", name)
        check_namespace(prefix or namespace or "default")
        target = Target(name, prefix or namespace, JOB_KINDS[kind] if kind else None, kubeconfig, context)
        return command(*arguments, target=target, **options)

    return with_target


offline_option = click.option("--offline", is_flag=True, help="Ask only the history, not the cluster.")


def look_up(common: Common, target: Target, offline: bool) -> tuple[LiveJob | None, StoredJob]:
    """Find the job in the cluster and in the history. Either may be unavailable, unless an option names it."""
    live, missing = None, []
    try:
        live = None if offline else asyncio.run(_read_live(common, target))
    except SlotstreamError as error:
        if target.kubeconfig or target.context:
            raise
        missing.append(f"the cluster could not be asked: {error}")
    target.namespace = target.namespace or "default"
    wanted = JobName(cluster=common.cluster, job=str(target), created=live.summary.created if live else None)
    stored = StoredJob()
    try:
        with open_source(common) as source:
            stored = source.ask(stored_job, wanted)
    except SlotstreamError as error:
        if common.data or common.clickhouse or common.server:
            raise
        missing.append(str(error))
    require(live or stored.history, "; ".join((f"no training job {target} was found", *missing)))
    for cause in missing:
        note(cause)
    return live, stored


async def _read_live(common: Common, target: Target) -> LiveJob | None:
    async with target.connect() as client:
        job = await target.find(client)
        if job is None:
            return None
        pods, runtime = await pods_of(client, job), await runtime_of(client, job)
        return read_live_job(job, pods, GpuCatalog(common.settings.gpus), runtime)
