"""`slotstream sql`."""

import re
import sys
from contextlib import closing
from itertools import chain, islice

import click

from streams.cli.options import Common, history_options, rows_output_option
from streams.cli.render.output import note, print_rows
from streams.errors import InvalidInputError
from streams.warehouse import open_warehouse
from streams.warehouse.queries.clusters import VIEW_COLUMNS

_MAX_INPUT_BYTES = 1024 * 1024
_MAX_TABLE_ROWS = 10_000


@click.command("sql")
@click.argument("query", required=False)
@click.option("-p", "--param", "given", multiple=True, metavar="NAME=VALUE", help="A value for {NAME:Type}.")
@rows_output_option
@history_options
def command(common: Common, query: str | None, given: tuple[str, ...], output: str) -> None:
    """Run one SELECT on the history. QUERY may be `-` for standard input; without it, list the views.

    --cluster does not narrow the views: it gives {cluster:String} its value.
    """
    if any("=" not in text for text in given):
        raise click.UsageError("--param takes NAME=VALUE")
    pairs = [f"cluster={common.cluster}", *given] if common.cluster else given
    try:
        sql = sys.stdin.buffer.read(_MAX_INPUT_BYTES).decode("utf-8-sig") if query == "-" else query
        "".join([sql or "", *pairs]).encode()
    except UnicodeError:
        raise InvalidInputError("the query is not UTF-8: save it in that encoding") from None
    sql = VIEW_COLUMNS if sql is None else sql.strip().removesuffix(";")
    if re.match(r"(?i)(show|desc|describe)\s", sql):
        raise InvalidInputError("only one SELECT is allowed: `slotstream sql` alone lists views and columns")
    parameters = dict(text.split("=", 1) for text in pairs if f"{{{text.partition('=')[0]}:" in sql)
    with open_warehouse(common.data_folder, common.clickhouse, common.settings) as warehouse:
        warehouse.check_select(sql, parameters)
        if output == "parquet":
            sys.stdout.buffer.writelines(warehouse.parquet(sql, parameters))
            sys.stdout.buffer.flush()
            return
        with closing(warehouse.stream(sql, parameters)) as rows:
            first = list(islice(rows, _MAX_TABLE_ROWS))
            if first or output in ("json", "yaml"):
                print_rows(
                    first if output == "table" else chain(first, rows),
                    list(first[0]) if first else [],
                    output,
                )
            else:
                note("No rows.")
            if next(rows, None):
                note(f"Only the first {_MAX_TABLE_ROWS:,} rows are shown; -o csv and -o json give all.")
