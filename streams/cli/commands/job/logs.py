"""`slotstream job logs`."""

import asyncio
from contextlib import suppress

import click
import msgspec

from streams.cli.commands.job._lookup import Target, look_up, offline_option, target_options
from streams.cli.options import Common, output_option, report_options
from streams.cli.render.output import note, print_chunks, print_rows
from streams.connector import KubeClient
from streams.connector.kubeflow.jobs import pods_of, read_job
from streams.connector.kubeflow.logs import LogReader
from streams.errors import SlotstreamError, UnreachableError
from streams.kube.gpu import GpuCatalog
from streams.settings.training import LinkSettings
from streams.training.live import LiveJob, read_live_job
from streams.training.logs.links import job_links
from streams.training.manifests.frameworks import Manifest
from streams.training.manifests.rules import require
from streams.training.replicas import Replica
from streams.training.status import known_replicas, known_summary

_POLL_SECONDS = 1


@click.command("logs")
@report_options
@target_options
@output_option
@offline_option
@click.option("-f", "--follow", is_flag=True, help="Stream the replicas' logs until the job ends.")
@click.option("--tail", type=click.IntRange(min=0), metavar="N", help="Print each replica's last N lines.")
@click.option("--role", help="Only this role, or one replica such as worker-3.")
def command(
    common: Common,
    target: Target,
    output: str,
    offline: bool,
    follow: bool,
    tail: int | None,
    role: str | None,
) -> None:
    """Show links to a job's logs, also after its pods are gone; or print the logs of live replicas."""
    if follow or tail is not None:
        require(not offline, "the history holds no logs: leave out --offline")
        asyncio.run(_stream(target, GpuCatalog(common.settings.gpus), follow, tail, role))
        return
    live, stored = look_up(common, target, offline)
    summary, replicas = known_summary(live, stored.history), known_replicas(live, stored.history)
    own = common.settings.training.links
    links = job_links(
        target.name, target.namespace, summary, replicas, stored.links if own == LinkSettings() else own
    )
    chosen = [link for link in links.links if _is_chosen(role, link.role, link.pod, target.name)]
    require(chosen or not links.links, f"{target} has no role or replica {role!r}")
    print_rows(msgspec.to_builtins(chosen), {"name": "NAME", "uri": "LINK"}, output)
    for cause in links.withheld:
        note(cause)


def _is_chosen(wanted: str | None, role: str, pod: str, job: str) -> bool:
    return not wanted or wanted.lower() in (role.lower(), pod, pod.removeprefix(f"{job}-"))


def _show(replica: Replica, line: str) -> None:
    print_chunks([f"[{replica.short_name}] {line}\n"])


async def _stream(target: Target, gpus: GpuCatalog, follow: bool, tail: int | None, role: str | None) -> None:
    def chosen(job: LiveJob) -> list[Replica]:
        return [each for each in job.replicas if _is_chosen(role, each.role, each.pod, target.name)]

    async with target.connect() as client:
        manifest = await target.get(client)
        job = read_live_job(manifest, await pods_of(client, manifest), gpus)
        roles = [each.role.lower() for each in job.summary.roles]
        require(
            not role or chosen(job) or any(f"{role.lower()}-".startswith(f"{each}-") for each in roles),
            f"{target} has no role or replica {role!r}: its roles are {', '.join(roles)}",
        )
        if not any(each.node for each in chosen(job)):
            waits = follow and not job.summary.finished
            note("waiting for a replica to start" if waits else "no replica is there: `job logs` has links")
        reader = LogReader(client, _show, note, tail)
        try:
            while follow and not job.summary.finished:
                reader.follow(chosen(job))
                await asyncio.sleep(_POLL_SECONDS)
                # Keep following while the API server restarts.
                with suppress(UnreachableError):
                    if (latest := await _reread(client, manifest, gpus)) is None:
                        note(f"{target} was deleted")
                        break
                    job = latest
            complete = await reader.finish(chosen(job))
        finally:
            await reader.close()
    if not complete:
        raise SlotstreamError(f"some logs of {target} could not be read")
    if follow and job.summary.finished:
        note(f"{target} has ended: {job.summary.phase}")


async def _reread(client: KubeClient, manifest: Manifest, gpus: GpuCatalog) -> LiveJob | None:
    job = await read_job(client, manifest)
    return read_live_job(job, await pods_of(client, job), gpus) if job else None
