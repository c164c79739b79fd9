"""The options that every command takes."""

import functools
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from streams.errors import InvalidInputError
from streams.settings import Settings
from streams.yamlfile import read_yaml

_CLUSTER_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")


@dataclass(frozen=True, slots=True)
class Common:
    """The values of the options that every command takes."""

    settings: Settings
    data: Path | None
    """As given; see `data_folder`."""
    clickhouse: str | None
    cluster: str | None
    """None: reports cover every cluster, and writers use `default`."""

    @property
    def data_folder(self) -> Path:
        return self.data or Path(click.get_app_dir("slotstream")) / "data"


def demo_folder() -> Path:
    return Path(click.get_app_dir("slotstream")) / "demo"


def check_cluster_name(name: str, given_as: str) -> None:
    if not _CLUSTER_NAME.fullmatch(name):
        raise InvalidInputError(f"{given_as} {name!r}: use up to 63 letters, digits, '.', '_' or '-'")


def common_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the shared options, and pass them to the command as its first argument."""

    @click.option(
        "--config", envvar="SLOTSTREAM_CONFIG", type=Path, metavar="FILE", help="Configuration file."
    )
    @click.option("--data", envvar="SLOTSTREAM_DATA", type=Path, metavar="DIR", help="The history's folder.")
    @click.option("--clickhouse", envvar="SLOTSTREAM_CLICKHOUSE", metavar="URL", help="Or its server.")
    @click.option("--cluster", envvar="SLOTSTREAM_CLUSTER", metavar="NAME", help="Cluster name.")
    @functools.wraps(command)
    def with_common(
        config: Path | None, data: Path | None, clickhouse: str | None, cluster: str | None, **options: Any
    ) -> Any:
        if cluster is not None:
            check_cluster_name(cluster, "--cluster")
        settings = read_yaml(config, Settings) if config else Settings()
        common = Common(settings, data, clickhouse, cluster)
        try:
            return command(common, **options)
        except InvalidInputError as error:
            # The usual message suggests the demo, which does not help someone who has just run it.
            cause = f"there is no history in {common.data_folder}"
            if data or not str(error).startswith(cause) or not demo_folder().is_dir():
                raise
            raise InvalidInputError(
                f"{cause}: add --data {shlex.quote(str(demo_folder()))} for the demo's,"
                " or make one with `slotstream run` or `replay`"
            ) from None

    return with_common


def in_namespace(name: str, namespace: str | None) -> str:
    """Turn kubectl's `JOB -n NAMESPACE` into `NAMESPACE/JOB`. A name that has a namespace is kept."""
    return f"{namespace}/{name}" if namespace and "/" not in name else name


output_option = click.option(
    "-o", "--output", type=click.Choice(["table", "json", "yaml", "csv"]), default="table", help="Format."
)
at_option = click.option("--at", metavar="TIME", help="As of a time such as 2026-03-01T09:00:00Z.")
