"""Usage, capacity, waits and the FOCUS export."""

from dataclasses import replace

from streams.endpoints.base import endpoint
from streams.endpoints.reader import Reader
from streams.questions import accounting as questions
from streams.questions.accounting import Grouping, Key, Range, ReportAnswer, UsageGrouping
from streams.questions.base import Body
from streams.reports import Report, ReportQuery, capacity_report, focus_csv, usage_report, waits_report
from streams.reports.values import recorded_values
from streams.timestamps import format_time


@endpoint(questions.usage, "GPU-hours and their cost", "scoped")
def usage(reader: Reader, params: UsageGrouping) -> ReportAnswer:
    query = grouped_query(reader, params)
    return report_answer(usage_report(reader.warehouse, reader.billing, query, share_idle=params.share_idle))


@endpoint(questions.capacity, "Capacity as allocated, idle and unavailable", "scoped")
def capacity(reader: Reader, params: Grouping) -> ReportAnswer:
    answer = report_answer(capacity_report(reader.warehouse, reader.billing, grouped_query(reader, params)))
    if reader.scope:
        # Less one's own, the cost of all the load would be the bill of the others.
        costs = [name for name in answer.columns if name.endswith("Cost")]
        for figures in (answer.total, *answer.rows) if answer.rows else ():
            figures.update(dict.fromkeys(costs))
    return answer


@endpoint(questions.waits, "How long jobs waited to start", "scoped")
def waits(reader: Reader, params: Grouping) -> ReportAnswer:
    return report_answer(waits_report(reader.warehouse, reader.billing, grouped_query(reader, params)))


@endpoint(questions.focus, "Charges in the FOCUS 1.2 format", "scoped")
def focus(reader: Reader, params: Range) -> Body:
    return focus_csv(reader.warehouse, reader.billing, params.query())


@endpoint(questions.values, "The values that a key has ever had", "scoped")
def values(reader: Reader, params: Key) -> list[str]:
    query = grouped_query(reader, Grouping(cluster=params.cluster, by=[params.key]))
    return sorted(recorded_values(reader.warehouse, reader.billing, query, of_nodes=params.nodes))


def grouped_query(reader: Reader, params: Grouping) -> ReportQuery:
    query = params.query()
    return replace(query, period=params.period, by=params.by, max_rows=reader.max_rows or query.max_rows)


def report_answer(report: Report) -> ReportAnswer:
    start, end = (None if time is None else format_time(time) for time in (report.start, report.end))
    fields = {name: getattr(report, name) for name in ReportAnswer.__struct_fields__}
    fields.update(start=start, end=end)
    return ReportAnswer(**fields)
