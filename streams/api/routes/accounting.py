"""Routes for usage, capacity, waits and the FOCUS export."""

from collections.abc import Generator
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from streams.api.route_builder import InCluster, RouteBuilder
from streams.api.routing import Parameters, Route
from streams.messages.base import Message
from streams.reports import Report, ReportQuery, capacity_report, focus_csv, usage_report, waits_report
from streams.settings.billing import BillingSettings
from streams.timestamps import format_time
from streams.warehouse.billing_rules import stored_rules
from streams.warehouse.queries.nodes import NodeWarning

Bound = Annotated[str, Meta(description="A date or month, which is included, or an RFC 3339 time")]


class Range(InCluster, kw_only=True):
    start: Bound | None = msgspec.field(default=None, name="from")
    end: Bound | None = msgspec.field(default=None, name="to")
    range: Annotated[str, Meta(description="Such as 7d or lastmonth, in place of from and to")] | None = None
    filter: Annotated[list[str], Meta(max_length=100, description="KEY=VALUE; may be repeated")] = []


class Grouping(Range, kw_only=True):
    period: Annotated[str, Meta(description="hourly, daily, weekly, monthly or total")] = "total"
    by: Annotated[list[str], Meta(max_length=16, description="Keys such as user, pool or label:NAME")] = []
    tz: (
        Annotated[str, Meta(description="The zone of days and months; by default the billing zone")] | None
    ) = None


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
    total: dict[str, float | None]
    """Each figure over all the rows, with use under several labels counted once."""
    warnings: list[NodeWarning]
    """Doubts about how the GPUs of nodes were counted within the range."""


class BillingAnswer(Message):
    currency: str
    timezone: str


def accounting_routes(builder: RouteBuilder) -> list[Route]:
    warehouse, most = builder.warehouse, builder.settings.http.max_rows
    # The stored rules alone, since `billing apply` may have replaced those that this process started with.
    billing = BillingSettings()

    def units(params: Parameters) -> BillingAnswer:
        rules = stored_rules(warehouse)
        return BillingAnswer(rules.currency, rules.timezone)

    def grouped(params: Grouping) -> ReportQuery:
        return _report_query(params, period=params.period, by=tuple(params.by), tz=params.tz, max_rows=most)

    def usage(params: UsageGrouping) -> ReportAnswer:
        return _answer(usage_report(warehouse, billing, grouped(params), share_idle=params.share_idle))

    def capacity(params: Grouping) -> ReportAnswer:
        return _answer(capacity_report(warehouse, billing, grouped(params)))

    def waits(params: Grouping) -> ReportAnswer:
        return _answer(waits_report(warehouse, billing, grouped(params)))

    def focus(params: Range) -> Generator[str, None, None]:
        return focus_csv(warehouse, billing, _report_query(params))

    return [
        builder.report("/api/v1/billing", "The currency and time zone of reports", units),
        builder.report("/api/v1/usage", "GPU-hours and their cost", usage),
        builder.report("/api/v1/capacity", "Capacity as allocated, idle and unavailable", capacity),
        builder.report("/api/v1/waits", "How long jobs waited to start", waits),
        builder.export("/api/v1/focus", "Charges in the FOCUS 1.2 format", focus),
    ]


def _report_query(params: Range, **grouping: Any) -> ReportQuery:
    return ReportQuery(
        start=params.start,
        end=params.end,
        range=params.range,
        filters=tuple(params.filter),
        cluster=params.cluster,
        **grouping,
    )


def _answer(report: Report) -> ReportAnswer:
    start, end = (None if time is None else format_time(time) for time in (report.start, report.end))
    return ReportAnswer(
        start, end, report.currency, report.timezone, report.gaps, report.rows, report.total, report.warnings
    )
