"""`slotstream waste`."""

import click

from streams.answers.keys import WASTE_KEYS
from streams.answers.query import PERIODS
from streams.cli.empty_hints import refuse_unknown_filters, why_empty
from streams.cli.options import Common, range_options, report_options, rows_output_option
from streams.cli.render.output import note, print_chunks, print_rows, print_table
from streams.cli.render.usage import print_gaps, print_report
from streams.cli.sources import open_source
from streams.questions.accounting import Grouping
from streams.questions.waste import WasteAnswer, waste


@click.command("waste")
@range_options
@click.option("--period", type=click.Choice(PERIODS), default="total", help="Rows for each such period.")
@click.option("--by", multiple=True, metavar="KEY", help=f"Beside the cause: {', '.join(WASTE_KEYS[1:])}.")
@click.option("--filter", "filters", multiple=True, metavar="KEY=VALUE", help="Only this; may be repeated.")
@rows_output_option
@report_options
def command(
    common: Common,
    start: str | None,
    end: str | None,
    span: str | None,
    tz: str | None,
    period: str,
    by: tuple[str, ...],
    filters: tuple[str, ...],
    output: str,
) -> None:
    """Show why GPU-hours were wasted, what they cost, and the changes that would win most."""
    wanted = Grouping(
        start=start,
        end=end,
        range=span,
        tz=tz,
        period=period,
        by=list(by),
        filter=list(filters),
        cluster=common.cluster,
    )
    with open_source(common) as source:
        answer = source.ask(waste, wanted)
        refuse_unknown_filters(source, wanted, is_empty=not answer.rows, of_capacity=True)
        report = answer.report()
        if output == "table":
            print_report(report)
            _print_advice(answer)
        else:
            print_rows(report.rows, report.columns, output)
        if not report.rows:
            note(why_empty(source, common.cluster, "No waste was recorded for this range and filter."))
    if any(row["cause"] == "other" for row in report.rows) and "reason" not in report.keys:
        note("`--by reason` says what `other` is.")
    print_gaps(report)


def _print_advice(answer: WasteAnswer) -> None:
    if not answer.advice:
        return
    priced = any(each.cost is not None for each in answer.advice)
    print_chunks(["\nThe changes that would win most, each at most:\n"])
    print_table(
        ["GPU-HOURS", *[f"COST ({answer.currency})"] * priced, "CHANGE"],
        ([each.gpu_hours, *[each.cost] * priced, each.change] for each in answer.advice),
    )
