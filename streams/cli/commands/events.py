"""`slotstream events`."""

import time
from collections.abc import Iterator

import click
import msgspec

from streams.cli.empty_hints import why_empty
from streams.cli.options import Common, in_namespace, output_option, report_options
from streams.cli.render.output import note, print_chunks, print_document, print_rows
from streams.cli.sources import open_source
from streams.csvtext import csv_chunks
from streams.endpoints.jobs import FeedParameters, feed
from streams.errors import UnreachableError
from streams.messages.events import Event
from streams.reports.events import EVENT_TYPES, describe_event, short_type
from streams.reports.jobs import split_job_name
from streams.terminal import printable

_COLUMNS = {"time": "TIME", "cluster": "CLUSTER", "type": "TYPE", "job": "JOB", "detail": "DETAIL"}
_POLL_SECONDS = 1


@click.command("events")
@report_options
@output_option
@click.argument("name", metavar="[NAMESPACE/JOB]", required=False)
@click.option("-f", "--follow", is_flag=True, help="Go on printing new events. JSON is then one to a line.")
@click.option("-n", "--namespace", help="Only this namespace.")
@click.option("--queue", help="Only this queue.")
@click.option("--user", help="Only this user.")
@click.option("--type", "types", multiple=True, metavar="TYPE", help=f"Any of {', '.join(EVENT_TYPES)}.")
@click.option("--limit", type=click.IntRange(0, 10**6), default=100, metavar="N", help="The last N: 100.")
def command(
    common: Common,
    output: str,
    name: str | None,
    follow: bool,
    namespace: str | None,
    queue: str | None,
    user: str | None,
    types: tuple[str, ...],
    limit: int,
) -> None:
    """Show scheduling events, the oldest first."""
    namespace, job = split_job_name(in_namespace(name, namespace)) if name else (namespace, None)
    wanted = FeedParameters(
        cluster=common.cluster,
        namespace=namespace,
        job=job,
        queue=queue,
        user=user,
        type=list(types),
        limit=limit,
    )
    with open_source(common) as source:
        page = source.ask(feed, wanted)
        events, wanted.cursor = page.events, page.cursor
        if limit and not events and not follow and output == "table":
            note(why_empty(source, common.cluster, "No event matches."))
    if not follow:
        print_rows(map(msgspec.to_builtins if output in ("json", "yaml") else _row, events), _COLUMNS, output)
        if 0 < limit == len(events):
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


def _row(event: Event) -> dict[str, str]:
    cells = (event.time, event.data.cluster, short_type(event), event.subject, describe_event(event))
    return dict(zip(_COLUMNS, cells, strict=True))


def _print_more(events: list[Event], output: str) -> None:
    if output == "json":
        print_chunks(f"{msgspec.json.encode(event).decode()}\n" for event in events)
    elif output == "yaml":
        for event in events:
            print_document([event], output)
    elif output == "csv":
        text = "".join(csv_chunks(list(_COLUMNS), ([*_row(event).values()] for event in events)))
        print_chunks([text.partition("\n")[2]])
    else:
        layout = "{time:<24}  {cluster}  {type:<11}  {job:<32}  {detail}"
        print_chunks(printable(layout.format_map(_row(event))) + "\n" for event in events)
