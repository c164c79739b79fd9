"""`slotstream usage`."""

from dataclasses import replace
from typing import Any

import click

from streams.answers.keys import USAGE_KEYS
from streams.answers.query import PERIODS
from streams.billing.differences import describe_changes
from streams.cli.empty_hints import refuse_unknown_filters, why_empty
from streams.cli.options import Common, range_options, report_options, rows_output_option
from streams.cli.render.output import note, print_chunks, print_rows, print_warnings
from streams.cli.render.usage import print_gaps, print_report
from streams.cli.sources import Source, open_source
from streams.questions import accounting, billing
from streams.questions.base import Parameters
from streams.settings.billing import BillingRules, BillingSettings


@click.command("usage")
@range_options
@click.option("--period", type=click.Choice(PERIODS), default="total", help="A row for each such period.")
@click.option("--by", multiple=True, metavar="KEY", help=f"One or more of: {', '.join(USAGE_KEYS)}.")
@click.option("--filter", "filters", multiple=True, metavar="KEY=VALUE", help="Only this; may be repeated.")
@click.option("--share-idle", is_flag=True, help="Share each pool's idle hours among its users.")
@click.option("--capacity", is_flag=True, help="Instead: allocated, idle and unavailable hours.")
@click.option("--waits", is_flag=True, help="Instead: how long jobs waited.")
@click.option("--focus", is_flag=True, help="Instead: every charge, as FOCUS 1.2 CSV.")
@rows_output_option
@report_options
def command(
    common: Common,
    start: str | None,
    end: str | None,
    span: str | None,
    period: str,
    by: tuple[str, ...],
    filters: tuple[str, ...],
    tz: str | None,
    share_idle: bool,
    capacity: bool,
    waits: bool,
    focus: bool,
    output: str,
) -> None:
    """Show GPU-hours and what they cost. By default: all history, by user."""
    if share_idle + capacity + waits + focus > 1:
        raise click.UsageError("choose one of --share-idle, --capacity, --waits and --focus")
    if focus and (by or period not in ("total", "daily") or output not in ("table", "csv")):
        raise click.UsageError("--focus is CSV with a row per pod and day: leave out --by, --period and -o")
    chosen: dict[str, Any] = {
        "start": start,
        "end": end,
        "range": span,
        "tz": tz,
        "filter": list(filters),
        "cluster": common.cluster,
    }
    # Refuse a bad date without waiting for ClickHouse to start. Their order may depend on the billing zone.
    query = accounting.Range(**chosen).query()
    replace(query, start=None).bounds()
    replace(query, end=None).bounds()
    with open_source(common) as source:
        _warn_if_not_stored(source, common)
        asked = accounting.Range(**chosen)
        if focus:
            if filters:
                total = source.ask(accounting.usage, accounting.UsageGrouping(**chosen, by=["total"]))
                refuse_unknown_filters(source, asked, is_empty=not total.rows)
            print_chunks(source.ask(accounting.focus, asked))
            return
        chosen |= {"period": period, "by": list(by)}
        if capacity or waits:
            answer = source.ask(
                accounting.capacity if capacity else accounting.waits, accounting.Grouping(**chosen)
            )
        else:
            answer = source.ask(accounting.usage, accounting.UsageGrouping(**chosen, share_idle=share_idle))
        refuse_unknown_filters(source, asked, is_empty=not answer.rows, of_capacity=capacity)
        report = answer.report()
        if output != "table":
            print_rows(report.rows, report.columns, output)
        else:
            print_report(report)
        if not report.rows:
            note(why_empty(source, common.cluster, "Nothing was recorded for this range and filter."))
    print_gaps(report)
    if not waits:
        print_warnings(report.warnings, "`top node --details --at TIME` shows them all")


def _warn_if_not_stored(source: Source, common: Common) -> None:
    section = common.settings.billing
    if section == BillingSettings() or common.remote:
        return
    versions = source.ask(billing.history, Parameters())
    stored = versions[-1].billing if versions else BillingRules()
    if describe_changes(stored, section.over(stored)):
        note(
            "The `billing` section of --config is used here, but is not stored: see `slotstream billing apply`."
        )
