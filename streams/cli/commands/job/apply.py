"""`slotstream job apply`."""

import asyncio
from collections.abc import Iterator
from copy import deepcopy
from difflib import unified_diff
from typing import Any, cast

import click
import yaml

from streams.cli.commands.job._forecast import ask_forecast, describe_forecast
from streams.cli.commands.job._spec import Request, SpecCommand, read_request, spec_options
from streams.cli.options import Common, cluster_options, report_options
from streams.cli.render.output import note, print_chunks, print_document
from streams.connector import ApiError, KubeClient
from streams.connector.client.permissions import caller_name
from streams.connector.kubeflow.claim_templates import ensure_claim_template
from streams.connector.kubeflow.jobs import (
    Applied,
    apply_job,
    check_priority_class,
    find_jobs,
    missing_objects,
    served_version,
)
from streams.errors import InvalidInputError, SlotstreamError
from streams.kube.gpu import GpuCatalog
from streams.settings import Settings
from streams.terminal import printable
from streams.training import generate_job
from streams.training.kinds import JOB_KINDS
from streams.training.manifests.device_claims import claim_templates, claimed_gpus
from streams.training.manifests.frameworks import Manifest, MpiVersion, framework_of
from streams.training.manifests.generate import USER_ANNOTATION
from streams.training.manifests.reconcile import OWNED_FIELDS
from streams.training.manifests.rules import check_namespace, check_object_name, require
from streams.training.summaries import summarize


@click.command("apply", cls=SpecCommand)
@report_options
@cluster_options
@spec_options
@click.option("--dry-run", is_flag=True, help="Show what would change, when it would start and its cost.")
@click.option(
    "-o", "--output", type=click.Choice(["json", "yaml"]), help="With --dry-run: the start and cost alone."
)
def command(
    common: Common,
    kubeconfig: str | None,
    context: str | None,
    dry_run: bool,
    output: str | None,
    **options: Any,
) -> None:
    """Create the job, or bring it up to date. Fields that others have set are left alone."""
    require(dry_run or not output, "-o goes with --dry-run")
    request = read_request(common.settings, **options)
    applied = asyncio.run(_apply(KubeClient(kubeconfig, context), request, common.settings, dry_run))
    job = applied.after
    if output:
        print_document(ask_forecast(common, KubeClient(kubeconfig, context), job), output)
        return
    if dry_run:
        print_chunks(_difference(applied))
        try:
            forecast = ask_forecast(common, KubeClient(kubeconfig, context), job)
        except (SlotstreamError, OSError) as error:
            note(f"Warning: its queue, its size and its start were not checked: {error}")
        else:
            lines = describe_forecast(forecast, job, exists=applied.before is not None)
            print_chunks(f"{printable(line)}\n" for line in lines)
    summary = summarize(job, GpuCatalog(common.settings.gpus))
    gpus = summary.gpus + claimed_gpus(job)
    roles = ", ".join(f"{each.role} {each.replicas}" for each in summary.roles)
    name = f"{job['kind']} {job['metadata']['namespace']}/{request.name}"
    print_chunks([f"{name} {applied.outcome}{' (dry run)' if dry_run else ''}: {roles}; {gpus:g} GPUs\n"])
    if applied.before and summary.finished:
        note(f"this job has already ended ({summary.phase}): delete it to run it again")
    elif applied.outcome == "updated":
        note("pods that already exist keep their old settings")


async def _apply(client: KubeClient, request: Request, settings: Settings, dry_run: bool) -> Applied:
    kind = JOB_KINDS[framework_of(request.spec.kind).name]
    namespace = request.namespace or client.namespace
    check_namespace(namespace)
    check_object_name("job name", request.name)
    async with client:
        version = cast(MpiVersion, await served_version(client, kind))
        earlier_user = ""
        for job in await find_jobs(client, namespace, request.name):
            require(
                job["kind"] == kind.kind,
                f"a {job['kind']} is already named {namespace}/{request.name}, and their pods would clash: "
                "choose another name",
            )
            earlier_user = job["metadata"].get("annotations", {}).get(USER_ANNOTATION, "")
        spec = request.for_user(settings, earlier_user or await caller_name(client))
        desired = generate_job(request.name, namespace, request.labels, spec, version)
        if spec.priority_class:
            await check_priority_class(client, spec.priority_class)
        for template in claim_templates(desired):
            await ensure_claim_template(client, template, dry_run=dry_run)
        client.on_warning = note
        try:
            applied = await apply_job(client, desired, dry_run=dry_run)
        except ApiError as error:
            if "is immutable" not in error.message:
                raise
            raise InvalidInputError(f"{error.message}: delete the job and apply it again") from None
        for absent in await missing_objects(client, applied.after):
            note(f"Warning: the namespace {namespace} has no {absent}, and the job cannot run without it")
        return applied


def _difference(applied: Applied) -> Iterator[str]:
    return unified_diff(_lines(applied.before), _lines(applied.after), "live", "applied")


def _lines(job: Manifest | None) -> list[str]:
    if job is None:
        return []
    kept = {
        key: deepcopy(job["metadata"].get(key, {})) for key in ("name", "namespace", "labels", "annotations")
    }
    kept["annotations"].pop(OWNED_FIELDS, None)
    shown = {"apiVersion": job["apiVersion"], "kind": job["kind"], "metadata": kept, "spec": job["spec"]}
    return yaml.safe_dump(shown, allow_unicode=True).splitlines(keepends=True)
