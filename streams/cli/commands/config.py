"""`slotstream config`."""

from pathlib import Path
from typing import Any, get_args

import click
import msgspec

from streams.access.credentials import read_token
from streams.cli.client import Client
from streams.cli.options import Common, common_options, output_option, report_options
from streams.cli.render.output import note, print_document, print_rows
from streams.cli.sources import open_source
from streams.data_folder import find_holder
from streams.errors import SlotstreamError, UnreachableError
from streams.questions import policies
from streams.questions.base import InCluster
from streams.settings.log import LogLevel

_TIMEOUT_SECONDS = 30


@click.group("config")
def command() -> None:
    """Check a configuration, or show or change the settings of a running process."""


@command.command("check")
@common_options
@click.option("--kubeconfig", type=Path, metavar="FILE", help="Check against this cluster, not the history.")
@click.option("--context", metavar="NAME", help="The kubeconfig's context.")
@output_option
def check(common: Common, kubeconfig: Path | None, context: str | None, output: str) -> None:
    """Fail if a setting would have no effect, is ambiguous or cannot be kept."""
    import asyncio

    from streams.cli.backends import choose_backends
    from streams.connector import KubeClient
    from streams.notifications.webhook import check_webhooks
    from streams.pipeline.driver import check_policy
    from streams.runtime.config_check.facts import Facts, read_cluster, read_history
    from streams.runtime.config_check.rules import check_settings

    async def from_cluster() -> Facts:
        async with KubeClient(kubeconfig, context) as client:
            return await read_cluster(client, common.cluster or "default", common.settings)

    check_policy(common.settings)
    check_webhooks(common.settings.notifications)
    if kubeconfig or context:
        facts = asyncio.run(from_cluster())
    else:
        with choose_backends(common, None).open_warehouse(write=False) as warehouse:
            facts = read_history(warehouse, common.cluster, common.settings)
    problems = check_settings(common.settings, facts)
    if problems or output != "table":
        columns = {"setting": "SETTING", "result": "RESULT", "detail": "DETAIL"}
        print_rows(msgspec.to_builtins(problems), columns, output)
    if any(problem.result == "failed" for problem in problems):
        hint = "" if kubeconfig or context else "; with --kubeconfig, what has had no job yet is found too"
        raise SlotstreamError(f"the configuration does not agree with {facts.source}{hint}")
    note(f"The configuration agrees with {facts.source}.")


@command.command("show")
@report_options
@click.option("-o", "--output", type=click.Choice(["yaml", "json"]), default="yaml", help="Format.")
@click.option("--json", "as_json", is_flag=True, help="The same as -o json.")
@click.option("--yaml", is_flag=True, expose_value=False, help="The same as -o yaml.")
def show(common: Common, output: str, as_json: bool) -> None:
    """Print the settings in force."""
    print_document(_ask(common, "GET")["config"], "json" if as_json else output)


@command.command("history")
@report_options
@output_option
def history(common: Common, output: str) -> None:
    """List the versions of the scheduling policy, and what each changed."""
    with open_source(common) as source:
        rows = msgspec.to_builtins(source.ask(policies.history, InCluster(cluster=common.cluster)))
    if not rows and output == "table":
        note("No policy is stored: `slotstream run` stores the one that it schedules with.")
        return
    if output not in ("json", "yaml"):
        rows = [row | {"changes": each} for row in rows for each in row["changes"] or ["the defaults"]]
    columns = {
        "time": "TIME",
        "cluster": "CLUSTER",
        "version": "VERSION",
        "source": "FILE",
        "changes": "CHANGE",
    }
    print_rows(rows, columns, output)


@command.command("set")
@report_options
@click.option("--log.level", "level", type=click.Choice(get_args(LogLevel), case_sensitive=False))
@click.option("--log.color", "color", type=click.Choice(["on", "off"], case_sensitive=False))
def change(common: Common, level: str | None, color: str | None) -> None:
    """Change how the process logs, until it restarts."""
    wanted: dict[str, str | bool] = {}
    if level:
        wanted["level"] = f"LOG_LEVEL_{level.upper()}"
    if color:
        wanted["color"] = color == "on"
    if not wanted:
        raise click.UsageError("nothing to set: give --log.level, --log.color or both")
    mask = {"paths": [f"log.{name}" for name in wanted]}
    _ask(common, "PATCH", {"config": {"log": wanted}, "fieldMask": mask})
    note("Changed until the process restarts. To keep it, put it under `log` in the configuration file.")


def _ask(common: Common, method: str, body: object = None) -> dict[str, Any]:
    from streams.api.routes.config import CONFIG_PATH

    answer: dict[str, Any] = _find_process(common).document(method, CONFIG_PATH, dict[str, Any], body=body)
    return answer


def _find_process(common: Common) -> Client:
    from streams.api import address

    http = common.settings.http
    if common.server:
        return Client(common.server, read_token(http), common.allow_http, _TIMEOUT_SECONDS)
    if holder := None if common.clickhouse else find_holder(common.data_folder):
        # The holder runs on this machine, whatever address it listens on.
        return Client(holder.url, holder.secret, True, _TIMEOUT_SECONDS)
    if common.data and not common.clickhouse and not http.listen:
        # Trying the usual port could change some other process.
        raise UnreachableError(f"no running process holds {common.data}: start one, or name it with --server")
    host, port = address.parse_address(http.listen or str(address.DEFAULT_PORT))
    return Client(address.url_of(host, port), read_token(http), common.allow_http, _TIMEOUT_SECONDS)
