"""The options that every command takes."""

import functools
import os
import re
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from streams.errors import InvalidInputError
from streams.settings import Settings
from streams.timestamps import parse_time

Command = Callable[..., Any]

_SERVER_VARIABLE = "SLOTSTREAM_SERVER"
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
    server: str | None = None
    """As given; see `remote`."""
    allow_http: bool = False

    @property
    def remote(self) -> str | None:
        """The server that reports ask, unless a history is named."""
        return None if self.data or self.clickhouse else self.server

    @property
    def data_folder(self) -> Path:
        return self.data or Path(click.get_app_dir("slotstream")) / "data"


def read_settings(config: Path | None) -> Settings:
    if config is None:
        return Settings()
    from streams.yamlfile import read_yaml

    return read_yaml(config, Settings)


def demo_folder() -> Path:
    return Path(click.get_app_dir("slotstream")) / "demo"


def check_cluster_name(name: str, given_as: str) -> None:
    if not _CLUSTER_NAME.fullmatch(name):
        raise InvalidInputError(f"{given_as} {name!r}: use up to 63 letters, digits, '.', '_' or '-'")


def report_options(command: Command) -> Command:
    """Add the shared options and `--server`, for a command that reads through `open_source`."""
    return click.option("--server", envvar=_SERVER_VARIABLE, metavar="URL", help="A running process to ask.")(
        click.option(
            "--allow-http",
            envvar="SLOTSTREAM_ALLOW_HTTP",
            is_flag=True,
            help="Send the token unencrypted, also to another host.",
        )(_shared_options(command))
    )


def common_options(command: Command) -> Command:
    """Add the shared options, for a command that has no use for a server."""
    return click.option("--server", hidden=True, expose_value=False, callback=_refuse_server)(
        _shared_options(command)
    )


def history_options(command: Command) -> Command:
    """Add the shared options, for a command that needs the history itself.

    Where reports would go to a server, it is refused rather than run on this machine's default folder.
    """

    @functools.wraps(command)
    def checked(common: Common, **options: Any) -> Any:
        if os.environ.get(_SERVER_VARIABLE) and not (common.data or common.clickhouse):
            raise _needs_history(click.get_current_context(), _SERVER_VARIABLE)
        return command(common, **options)

    return common_options(checked)


def _refuse_server(context: click.Context, _: click.Parameter, server: str | None) -> None:
    if server is not None:
        raise _needs_history(context, "--server")


def _needs_history(context: click.Context, given_as: str) -> InvalidInputError:
    return InvalidInputError(
        f"`{context.command_path}` cannot use {given_as}, as a server only answers its own reports:"
        " run it where the history is, with --data or --clickhouse"
    )


def _shared_options(command: Command) -> Command:
    """Add the shared options, and pass them to the command as its first argument."""

    @click.option(
        "--config", envvar="SLOTSTREAM_CONFIG", type=Path, metavar="FILE", help="Configuration file."
    )
    @click.option("--data", envvar="SLOTSTREAM_DATA", type=Path, metavar="DIR", help="The history's folder.")
    @click.option("--clickhouse", envvar="SLOTSTREAM_CLICKHOUSE", metavar="URL", help="Or its server.")
    @click.option("--cluster", envvar="SLOTSTREAM_CLUSTER", metavar="NAME", help="Cluster name.")
    @functools.wraps(command)
    def with_common(
        config: Path | None,
        data: Path | None,
        clickhouse: str | None,
        cluster: str | None,
        server: str | None = None,
        allow_http: bool = False,
        **options: Any,
    ) -> Any:
        if click.get_current_context().get_parameter_source("server") is ParameterSource.COMMANDLINE:
            data = clickhouse = None
        if cluster is not None:
            check_cluster_name(cluster, "--cluster")
        settings = read_settings(config)
        common = Common(settings, data, clickhouse, cluster, server, allow_http)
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


def _checked_time(context: click.Context, _: click.Parameter, text: str | None) -> str | None:
    """Refuse a bad time without waiting for ClickHouse to start."""
    if text:
        parse_time(text)
    return text or None


def _checked_format(context: click.Context, _: click.Parameter, output: str) -> str:
    if output == "parquet" and sys.stdout.isatty():
        raise click.UsageError("-o parquet is not text: send it to a file, as in `> usage.parquet`")
    return output


output_option = click.option(
    "-o", "--output", type=click.Choice(["table", "json", "yaml", "csv"]), default="table", help="Format."
)
rows_output_option = click.option(
    "-o",
    "--output",
    type=click.Choice(["table", "json", "yaml", "csv", "parquet"]),
    default="table",
    callback=_checked_format,
    help="Format.",
)
at_option = click.option(
    "--at", metavar="TIME", callback=_checked_time, help="As of a time such as 2026-03-01T09:00:00Z."
)


def range_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --from, --to, --range and --tz, as the parameters `start`, `end`, `span` and `tz`."""
    when = "A date, a month, an RFC 3339 time, or anything that --range takes."
    spans = "12h, 7d, 4w, today, yesterday, week, lastweek, month, lastmonth."
    for option in (
        click.option("--tz", metavar="ZONE", help="Of dates and periods; by default the billing zone."),
        click.option("--range", "span", metavar="WHEN", help=spans),
        click.option("--to", "end", metavar="WHEN", help="Likewise; a date or month is included."),
        click.option("--from", "start", metavar="WHEN", help=when),
    ):
        command = option(command)
    return command


def cluster_options(command: Command) -> Command:
    """Add what names a Kubernetes cluster."""
    command = click.option("--context", metavar="NAME", help="Context in the kubeconfig.")(command)
    return click.option("--kubeconfig", metavar="FILE", help="By default that of kubectl.")(command)
