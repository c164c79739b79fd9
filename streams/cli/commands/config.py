"""`slotstream config`."""

from pathlib import Path
from typing import Any, get_args

import click
import msgspec

from streams.cli.options import Common, common_options, output_option
from streams.cli.render.output import note, print_document, print_rows
from streams.errors import InvalidInputError, SlotstreamError, UnreachableError
from streams.settings.log import LogLevel

_server_option = click.option(
    "--server",
    envvar="SLOTSTREAM_SERVER",
    metavar="URL",
    help="The process to ask. By default the one that holds --data, else the one at http.listen.",
)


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
    from streams.pipeline.driver import check_policy
    from streams.runtime.config_check.facts import Facts, read_cluster, read_history
    from streams.runtime.config_check.rules import check_settings

    async def from_cluster() -> Facts:
        async with KubeClient(kubeconfig, context) as client:
            return await read_cluster(client, common.cluster or "default", common.settings)

    check_policy(common.settings)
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
        raise SlotstreamError(f"the configuration does not agree with {facts.source}")
    note(f"The configuration agrees with {facts.source}.")


@command.command("show")
@common_options
@_server_option
@click.option("-o", "--output", type=click.Choice(["yaml", "json"]), default="yaml", help="Format.")
@click.option("--json", "as_json", is_flag=True, help="The same as -o json.")
@click.option("--yaml", is_flag=True, expose_value=False, help="The same as -o yaml.")
def show(common: Common, server: str | None, output: str, as_json: bool) -> None:
    """Print the settings in force."""
    print_document(_ask(common, server, "GET"), "json" if as_json else output)


@command.command("set")
@common_options
@_server_option
@click.option("--log.level", "level", type=click.Choice(get_args(LogLevel), case_sensitive=False))
@click.option("--log.color", "color", type=click.Choice(["on", "off"], case_sensitive=False))
def change(common: Common, server: str | None, level: str | None, color: str | None) -> None:
    """Change how the process logs, until it restarts."""
    wanted: dict[str, str | bool] = {}
    if level:
        wanted["level"] = f"LOG_LEVEL_{level.upper()}"
    if color:
        wanted["color"] = color == "on"
    if not wanted:
        raise click.UsageError("nothing to set: give --log.level, --log.color or both")
    mask = {"paths": [f"log.{name}" for name in wanted]}
    _ask(common, server, "PATCH", {"config": {"log": wanted}, "fieldMask": mask})
    note("Changed until the process restarts. To keep it, put it under `log` in the configuration file.")


def _ask(common: Common, server: str | None, method: str, body: object = None) -> Any:
    import urllib3

    from streams.api.routes.config import CONFIG_PATH

    url, token = _find_process(common, server)
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
    try:
        parts = urllib3.util.parse_url(url if "://" in url else f"http://{url}")
        pool = urllib3.PoolManager(retries=False, timeout=30).connection_from_url(parts.url)
    except urllib3.exceptions.LocationValueError:
        raise InvalidInputError("--server must be a URL such as http://127.0.0.1:8470") from None
    place, path = parts.netloc, (parts.path or "").rstrip("/") + CONFIG_PATH
    try:
        with pool:
            content = None if body is None else msgspec.json.encode(body)
            response = pool.urlopen(method, path, content, headers, redirect=False)
        answer = msgspec.json.decode(response.data)
        if response.status != 200:
            raise SlotstreamError(f"{place} refused: {_refusal(response.status, answer)}")
        return None if body else answer["config"]
    except (urllib3.exceptions.HTTPError, UnicodeError) as error:
        raise UnreachableError(
            f"no process answers at {place} ({error.__cause__ or error}): start one, or name it with --server or --data"
        ) from None
    except (msgspec.DecodeError, KeyError, TypeError):
        raise SlotstreamError(f"what answers at {place} is not slotstream: check --server") from None


def _find_process(common: Common, server: str | None) -> tuple[str, str | None]:
    from streams.api import address
    from streams.warehouse.backends.relay import find_holder

    http = common.settings.http
    if server:
        return server, address.read_token(http)
    if holder := None if common.clickhouse else find_holder(common.data_folder):
        return holder.url, holder.secret
    if common.data and not common.clickhouse and not http.listen:
        # Trying the usual port could change some other process.
        raise UnreachableError(f"no running process holds {common.data}: start one, or name it with --server")
    host, port = address.parse_address(http.listen or str(address.DEFAULT_PORT))
    return address.url_of(host, port), address.read_token(http)


def _refusal(status: int, answer: Any) -> str:
    from streams.api.address import TOKEN_VARIABLE

    return f"set {TOKEN_VARIABLE} to its token" if status == 401 else answer["error"]["error"]
