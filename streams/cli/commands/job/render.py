"""`slotstream job render`."""

from typing import Any

import click

from streams.cli.commands.job._spec import SpecCommand, read_request, spec_options
from streams.cli.options import Common, common_options
from streams.cli.render.output import print_document
from streams.training import generate_job
from streams.training.manifests.device_claims import claim_templates
from streams.training.manifests.frameworks import MpiVersion
from streams.training.manifests.reconcile import OWNED_FIELDS


@click.command("render", cls=SpecCommand)
@common_options
@spec_options
@click.option("--mpi-version", type=click.Choice(["v2beta1", "v1"]), help="By default v2beta1.")
@click.option("-o", "--output", type=click.Choice(["yaml", "json"]), default="yaml", help="Format.")
def command(common: Common, output: str, mpi_version: MpiVersion | None, **options: Any) -> None:
    """Print the PyTorchJob, TFJob or MPIJob for a short spec. No cluster is asked."""
    request = read_request(common.settings, **options)
    spec, version = request.for_user(common.settings), mpi_version or request.file.mpi_version
    job = generate_job(request.name, request.namespace or "default", request.labels, spec, version)
    # Only `job apply` needs it, and writes it itself.
    del job["metadata"]["annotations"][OWNED_FIELDS]
    templates = claim_templates(job)
    print_document(
        {"apiVersion": "v1", "kind": "List", "items": [*templates, job]} if templates else job, output
    )
