"""`slotstream run`."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import click

from streams.cli.options import Common, common_options
from streams.errors import InvalidInputError
from streams.messages.base import Mode
from streams.pipeline.gc_tuning import long_lived
from streams.yamlfile import read_bytes


@click.command("run")
@click.option("--kubeconfig", type=Path, metavar="FILE", help="Default: as kubectl, or the pod's account.")
@click.option("--context", metavar="NAME", help="Context in the kubeconfig.")
@click.option(
    "--mode",
    envvar="SLOTSTREAM_MODE",
    type=click.Choice(["observe", "shadow", "bind"]),
    default="observe",
    help="observe accounts; shadow also decides; bind acts. Workers follow their connector's mode.",
)
@click.option("--kafka", envvar="SLOTSTREAM_KAFKA", metavar="HOSTS", help="Brokers, with commas between.")
@click.option(
    "--role",
    envvar="SLOTSTREAM_ROLE",
    type=click.Choice(["all", "connector", "worker", "sink"]),
    default="all",
    help="The part to run, with --kafka.",
)
@click.option("--listen", envvar="SLOTSTREAM_LISTEN", metavar="ADDR", help="HOST:PORT of the HTTP API.")
@common_options
def command(
    common: Common,
    kubeconfig: Path | None,
    context: str | None,
    mode: Mode,
    kafka: str | None,
    role: Literal["all", "connector", "worker", "sink"],
    listen: str | None,
) -> None:
    """Watch a cluster: account for its GPUs, and schedule if asked to."""
    if role != "all" and not kafka:
        raise InvalidInputError(f"--role {role} needs --kafka, through which the roles talk")
    with long_lived():
        import uvloop

        from streams.cli.backends import choose_backends
        from streams.logs import configure_logging
        from streams.runtime.config_file import ConfigFile
        from streams.runtime.process import ClusterOptions, Process

    path, file = click.get_current_context().params["config"], None
    # A pipe can be read only once.
    if path and path.is_file():
        file = ConfigFile.parse(path, read_bytes(path))
        common = replace(common, settings=file.settings)
    configure_logging(common.settings.log)
    backends = choose_backends(common, kafka, "run")
    uvloop.run(Process(ClusterOptions(kubeconfig, context, mode), backends, role, file).run(listen))
