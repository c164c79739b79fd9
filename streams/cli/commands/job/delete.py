"""`slotstream job delete`."""

import asyncio

import click

from streams.cli.commands.job._lookup import Target, target_options
from streams.cli.options import Common, common_options
from streams.cli.render.output import print_chunks
from streams.connector.kubeflow.jobs import delete_job


@click.command("delete")
@common_options
@target_options
def command(_common: Common, target: Target) -> None:
    """Delete a job and its pods. Its history stays."""
    asyncio.run(_delete(target))


async def _delete(target: Target) -> None:
    async with target.connect() as client:
        job = await target.get(client)
        await delete_job(client, job)
    print_chunks([f"{job['kind']} {target} deleted\n"])
