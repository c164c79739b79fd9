"""Prints results, with users' text escaped for the terminal and for CSV."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec

from streams.csvtext import csv_chunks
from streams.terminal import printable
from streams.texttable import table_lines

_MAX_WARNINGS = 20


def print_rows(
    rows: Iterable[Mapping[str, Any]], columns: Sequence[str] | Mapping[str, str], output: str
) -> None:
    """Print in the format of `-o`. JSON and YAML get whole rows; the others get `columns`.

    A mapping gives each column its heading in a table. CSV, JSON and YAML print as the rows come.
    """
    if output == "table":
        headings = list(columns.values() if isinstance(columns, Mapping) else columns)
        print_table(headings, ([row.get(column) for column in columns] for row in rows))
    elif output == "parquet":
        from streams.cli.render.parquet import print_parquet

        print_parquet(rows, list(columns))
    elif output == "csv":
        print_chunks(csv_chunks(list(columns), ([row.get(column) for column in columns] for row in rows)))
    else:
        print_chunks(_json_list(rows) if output == "json" else _yaml_list(rows))


def print_document(document: Any, output: str) -> None:
    """Print plain values or msgspec structs as `json` or `yaml`."""
    if output == "yaml":
        print_chunks([_yaml(document)])
    else:
        print_chunks([_json(document, indent=2), "\n"])


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]], right: Collection[str] = ()) -> None:
    print_chunks(f"{line}\n" for line in table_lines(headings, rows, right))


def print_chunks(chunks: Iterable[str]) -> None:
    """Write text as it comes. A file gets it unchanged; a terminal gets no control character but newlines."""
    terminal = sys.stdout.isatty()
    for chunk in chunks:
        sys.stdout.write("\n".join(map(printable, chunk.split("\n"))) if terminal else chunk)
    sys.stdout.flush()


def note(text: str) -> None:
    """Print a message for the user on standard error."""
    print(printable(text), file=sys.stderr)


@contextmanager
def progress(description: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Show a progress bar if standard error is a terminal. Yields a function that advances it."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich import progress as bars
    from rich.console import Console

    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn() if total else bars.TextColumn("{task.completed:,.0f}"),
        bars.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(printable(description), total=total)
        yield lambda amount: bar.advance(task, amount)


def _json(value: Any, indent: int) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=indent).decode()


def _yaml(value: Any) -> str:
    import yaml

    # Through JSON, so that both formats hold the same values and YAML has no anchors.
    return yaml.safe_dump(
        msgspec.json.decode(msgspec.json.encode(value)), sort_keys=False, allow_unicode=True
    )


def _json_list(rows: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    empty = True
    for row in rows:
        yield ("[\n  " if empty else ",\n  ") + _json(row, indent=0)
        empty = False
    yield "[]\n" if empty else "\n]\n"


def _yaml_list(rows: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    empty = True
    for row in rows:
        yield _yaml([row])
        empty = False
    if empty:
        yield "[]\n"


def print_warnings(warnings: Sequence[object], hint: str) -> None:
    """Note the first few warnings. `hint` says where to find the rest."""
    for warning in warnings[:_MAX_WARNINGS]:
        note(f"Warning: {warning}")
    if len(warnings) > _MAX_WARNINGS:
        note(f"{len(warnings) - _MAX_WARNINGS} more warnings; {hint}")
