"""What `job hold`, `job release` and `job bump` share."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import click

from streams.cli.options import cluster_options, common_options, in_namespace, output_option
from streams.cli.render.output import print_chunks, print_rows
from streams.connector import KubeClient
from streams.connector.controls.jobs import Written
from streams.terminal import printable
from streams.training.manifests.rules import check_namespace, check_object_name

_OBJECTS_NAMED = 3


def control_options(command: Callable[..., Any]) -> Callable[..., Any]:
    command = click.option("-n", "--namespace", metavar="NAME", help="By default the context's.")(command)
    command = click.argument("name", metavar="[NAMESPACE/]JOB")(cluster_options(command))
    return common_options(output_option(command))


def run_control(
    write: Callable[[KubeClient, str, str], Awaitable[Written]],
    done: str,
    *,
    name: str,
    namespace: str | None,
    kubeconfig: str | None,
    context: str | None,
    output: str,
) -> None:
    """Write a control for the job that the command line names, and say that it is `done`."""
    client = KubeClient(kubeconfig, context)
    namespace, _, name = in_namespace(name, namespace or client.namespace).partition("/")
    check_namespace(namespace)
    check_object_name("job name", name)

    async def connected() -> Written:
        async with client:
            return await write(client, namespace, name)

    note, carriers = asyncio.run(connected())
    job, objects = f"{namespace}/{name}", list(map(str, carriers))
    if output == "table":
        where = ", ".join(objects) if len(objects) <= _OBJECTS_NAMED else f"{len(objects)} objects"
        print_chunks([printable(f"{job} {done}; noted on {where}") + "\n"])
    else:
        row = {
            "job": job,
            "action": note.action,
            "author": note.author,
            "reason": note.reason,
            "time": note.time,
        }
        print_rows([row | {"objects": objects}], list(row), output)
