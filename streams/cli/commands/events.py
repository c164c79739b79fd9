"""`slotstream events`."""

import time
from collections.abc import Iterator

import click
import msgspec

from streams.answers.events import EVENT_TYPES
from streams.answers.jobs import split_job_name
from streams.cli.empty_hints import why_empty
from streams.cli.event_pages import EVENT_COLUMNS, all_events, event_row
from streams.cli.options import Common, in_namespace, report_options, rows_output_option
from streams.cli.render.output import note, print_chunks, print_document, print_rows
from streams.cli.sources import open_source
from streams.csvtext import csv_chunks
from streams.errors import UnreachableError
from streams.messages.events import Event
from streams.questions.jobs import FeedParameters, feed
from streams.terminal import printable

_COLUMNS = {"time": "TIME", "cluster": "CLUSTER", "type": "TYPE", "job": "JOB", "detail": "DETAIL"}
_POLL_SECONDS = 1
_DEFAULT_LIMIT = 100


@click.command("events")
@report_options
@rows_output_option
@click.argument("name", metavar="[NAMESPACE/JOB]", required=False)
@click.option("-f", "--follow", is_flag=True, help="Go on printing new events. JSON is then one to a line.")
@click.option("-n", "--namespace", help="Only this namespace.")
@click.option("--queue", help="Only this queue.")
@click.option("--user", help="Only this user.")
@click.option("--type", "types", multiple=True, metavar="TYPE", help=f"Any of {', '.join(EVENT_TYPES)}.")
@click.option("--from", "start", metavar="WHEN", help="A date, a month, an RFC 3339 time, or as --range.")
@click.option("--to", "end", metavar="WHEN", help="Likewise; a date or month is included.")
@click.option("--range", "span", metavar="WHEN", help="Such as 12h, 7d, yesterday or lastmonth.")
@click.option("--tz", metavar="ZONE", help="Of dates; by default the billing zone.")
@click.option(
    "--limit", type=click.IntRange(0, 10**6), metavar="N", help="The last N: 100, or all of a range."
)
def command(
    common: Common,
    output: str,
    name: str | None,
    follow: bool,
    namespace: str | None,
    queue: str | None,
    user: str | None,
    types: tuple[str, ...],
    start: str | None,
    end: str | None,
    span: str | None,
    tz: str | None,
    limit: int | None,
) -> None:
    """Show scheduling events, the oldest first."""
    if follow and output == "parquet":
        raise click.UsageError("a Parquet file must end: leave out --follow")
    if limit is None and (start, end, span) == (None, None, None):
        limit = _DEFAULT_LIMIT
    namespace, job = split_job_name(in_namespace(name, namespace)) if name else (namespace, None)
    wanted = FeedParameters(
        cluster=common.cluster,
        namespace=namespace,
        job=job,
        queue=queue,
        user=user,
        type=list(types),
        limit=limit or 0,
        start=start,
        end=end,
        range=span,
        tz=tz,
    )
    with open_source(common) as source:
        page = all_events(source, wanted) if limit is None else source.ask(feed, wanted)
        events, wanted.cursor = page.events, page.cursor
        if limit != 0 and not events and not follow and output == "table":
            note(why_empty(source, common.cluster, "No event matches."))
    if not follow:
        rows = map(msgspec.to_builtins if output in ("json", "yaml") else event_row, events)
        print_rows(rows, EVENT_COLUMNS if output == "parquet" else _COLUMNS, output)
        if limit and limit == len(events):
            note(f"These are the last {limit}; --limit shows more.")
        return
    if output == "csv":
        print_chunks(csv_chunks(list(_COLUMNS), []))
    _print_more(events, output)
    for events in _new_events(common, wanted):
        _print_more(events, output)


def _new_events(common: Common, wanted: FeedParameters) -> Iterator[list[Event]]:
    """Poll for new events, and reconnect after a failure.

    A data folder is released between polls, so that `run` can take it over.
    """
    failing = False
    while True:
        time.sleep(_POLL_SECONDS)
        try:
            with open_source(common) as source:
                while (page := source.ask(feed, wanted)).events or not source.holds_folder:
                    failing, wanted.cursor = False, page.cursor
                    yield page.events
                    time.sleep(0 if page.events else _POLL_SECONDS)
        except UnreachableError as error:
            if not failing:
                note(f"{error}; trying again")
            failing = True


def _print_more(events: list[Event], output: str) -> None:
    if output == "json":
        print_chunks(f"{msgspec.json.encode(event).decode()}\n" for event in events)
    elif output == "yaml":
        for event in events:
            print_document([event], output)
    elif output == "csv":
        text = "".join(
            csv_chunks(list(_COLUMNS), ([row[name] for name in _COLUMNS] for row in map(event_row, events)))
        )
        print_chunks([text.partition("\n")[2]])
    else:
        layout = "{time:<24}  {cluster}  {type:<11}  {job:<32}  {detail}"
        print_chunks(printable(layout.format_map(event_row(event))) + "\n" for event in events)
