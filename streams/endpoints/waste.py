"""Waste by cause, and shadow mode's verdict."""

from typing import Annotated

from msgspec import Meta
from msgspec.structs import asdict, replace

from streams.endpoints.accounting import Grouping, ReportAnswer, TimeRange, grouped_query, report_answer
from streams.endpoints.base import endpoint
from streams.endpoints.reader import Reader
from streams.reports.shadow import ShadowReport, shadow_report
from streams.reports.waste.advice import Advice
from streams.reports.waste.report import waste_report


class WasteAnswer(ReportAnswer):
    advice: list[Advice]
    """The changes that would win most, the best first. Only administrators get them."""


class ShadowParameters(TimeRange, kw_only=True):
    jobs: Annotated[bool, Meta(description="Also a row for each job")] = False


@endpoint("/api/v1/waste", "Wasted GPU-hours by cause", "scoped")
def waste(reader: Reader, params: Grouping) -> WasteAnswer:
    report, advice = waste_report(reader.warehouse, reader.billing, grouped_query(reader, params))
    if reader.scope:
        # The advice names other teams' queues, and the cost of what is free would tell the cost of their load.
        advice = []
        for figures in (report.total, *report.rows) if report.rows else ():
            figures["cost"] = None
    return WasteAnswer(**asdict(report_answer(report)), advice=advice)


@endpoint("/api/v1/shadow", "What shadow mode would have done differently", "scoped")
def shadow(reader: Reader, params: ShadowParameters) -> ShadowReport:
    report = shadow_report(reader.warehouse, reader.billing, params.query())
    return report if params.jobs else replace(report, jobs=[])
