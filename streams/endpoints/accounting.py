"""Usage, capacity, waits and the FOCUS export."""

from dataclasses import replace
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from streams.endpoints.base import Body, InCluster, endpoint
from streams.endpoints.reader import Reader
from streams.messages.base import Message
from streams.reports import Report, ReportQuery, capacity_report, focus_csv, usage_report, waits_report
from streams.timestamps import format_time, parse_time
from streams.warehouse.queries.nodes import NodeWarning

Bound = Annotated[str, Meta(description="A date or month, which is included, or an RFC 3339 time")]


class TimeRange(InCluster, kw_only=True):
    start: Bound | None = msgspec.field(default=None, name="from")
    end: Bound | None = msgspec.field(default=None, name="to")
    range: Annotated[str, Meta(description="Such as 7d or lastmonth, in place of from and to")] | None = None
    tz: (
        Annotated[str, Meta(description="The zone of days and months; by default the billing zone")] | None
    ) = None

    def query(self) -> ReportQuery:
        return ReportQuery(self.start, self.end, self.range, tz=self.tz, cluster=self.cluster)


class Range(TimeRange, kw_only=True):
    filter: Annotated[list[str], Meta(max_length=100, description="KEY=VALUE; may be repeated")] = []

    def query(self) -> ReportQuery:
        return replace(super().query(), filters=self.filter)


class Grouping(Range, kw_only=True):
    period: Annotated[str, Meta(description="hourly, daily, weekly, monthly or total")] = "total"
    by: Annotated[list[str], Meta(max_length=16, description="Keys such as user, pool or label:NAME")] = []


class UsageGrouping(Grouping, kw_only=True):
    share_idle: Annotated[bool, Meta(description="Spread idle capacity over those who used the rest")] = False


class ReportAnswer(Message):
    start: str | None
    end: str | None
    """Exclusive."""
    currency: str
    timezone: str
    gaps: list[dict[str, Any]]
    """Times in the range when pods were not watched."""
    rows: list[dict[str, Any]]
    """As the command line prints them with `-o json`."""
    total: dict[str, int | float | None]
    """Each figure over all the rows, with use under several labels counted once."""
    warnings: list[NodeWarning]
    """Doubts about how the GPUs of nodes were counted within the range."""
    columns: list[str]
    """The fields of a row."""
    keys: list[str]

    def report(self) -> Report:
        start, end = (None if time is None else parse_time(time) for time in (self.start, self.end))
        fields: dict[str, Any] = {name: getattr(self, name) for name in ReportAnswer.__struct_fields__}
        fields.update(start=start, end=end)
        return Report(**fields)


@endpoint("/api/v1/usage", "GPU-hours and their cost", "scoped")
def usage(reader: Reader, params: UsageGrouping) -> ReportAnswer:
    query = grouped_query(reader, params)
    return report_answer(usage_report(reader.warehouse, reader.billing, query, share_idle=params.share_idle))


@endpoint("/api/v1/capacity", "Capacity as allocated, idle and unavailable", "scoped")
def capacity(reader: Reader, params: Grouping) -> ReportAnswer:
    answer = report_answer(capacity_report(reader.warehouse, reader.billing, grouped_query(reader, params)))
    if reader.scope:
        # Less one's own, the cost of all the load would be the bill of the others.
        costs = [name for name in answer.columns if name.endswith("Cost")]
        for figures in (answer.total, *answer.rows) if answer.rows else ():
            figures.update(dict.fromkeys(costs))
    return answer


@endpoint("/api/v1/waits", "How long jobs waited to start", "scoped")
def waits(reader: Reader, params: Grouping) -> ReportAnswer:
    return report_answer(waits_report(reader.warehouse, reader.billing, grouped_query(reader, params)))


@endpoint("/api/v1/focus", "Charges in the FOCUS 1.2 format", "scoped", "text/csv")
def focus(reader: Reader, params: Range) -> Body:
    return focus_csv(reader.warehouse, reader.billing, params.query())


def grouped_query(reader: Reader, params: Grouping) -> ReportQuery:
    query = params.query()
    return replace(query, period=params.period, by=params.by, max_rows=reader.max_rows or query.max_rows)


def report_answer(report: Report) -> ReportAnswer:
    start, end = (None if time is None else format_time(time) for time in (report.start, report.end))
    fields = {name: getattr(report, name) for name in ReportAnswer.__struct_fields__}
    fields.update(start=start, end=end)
    return ReportAnswer(**fields)
