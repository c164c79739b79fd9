"""Usage, capacity, waits and the FOCUS export."""

from dataclasses import replace
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from streams.answers.query import Report, ReportQuery
from streams.answers.warnings import NodeWarning
from streams.messages.base import Message
from streams.questions.base import Export, InCluster, Question
from streams.timestamps import parse_time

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


class Key(InCluster, kw_only=True):
    key: Annotated[str, Meta(description="Such as user, pool or label:NAME")] = "user"
    nodes: Annotated[bool, Meta(description="Of the nodes, in place of the allocations")] = False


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


usage = Question("accounting", "/api/v1/usage", UsageGrouping, ReportAnswer)
capacity = Question("accounting", "/api/v1/capacity", Grouping, ReportAnswer)
waits = Question("accounting", "/api/v1/waits", Grouping, ReportAnswer)
focus = Export("accounting", "/api/v1/focus", Range, "text/csv")
values = Question("accounting", "/api/v1/values", Key, list[str])
