"""Waste by cause, and shadow mode's verdict."""

from msgspec.structs import asdict, replace

from streams.answers.waste import ShadowReport
from streams.endpoints.accounting import grouped_query, report_answer
from streams.endpoints.base import endpoint
from streams.endpoints.reader import Reader
from streams.questions import waste as questions
from streams.questions.accounting import Grouping
from streams.questions.waste import ShadowParameters, WasteAnswer
from streams.reports.shadow import shadow_report
from streams.reports.waste.report import waste_report
from streams.warehouse.queries.shadow_mode import ran_in_shadow


@endpoint(questions.waste, "Wasted GPU-hours by cause", "scoped")
def waste(reader: Reader, params: Grouping) -> WasteAnswer:
    report, advice = waste_report(reader.warehouse, reader.billing, grouped_query(reader, params))
    if reader.scope:
        # The advice names other teams' queues, and the cost of what is free would tell the cost of their load.
        advice = []
        for figures in (report.total, *report.rows) if report.rows else ():
            figures["cost"] = None
    shadowed = ran_in_shadow(reader.warehouse, params.cluster, report.start or 0, report.end or 0)
    return WasteAnswer(**asdict(report_answer(report)), advice=advice, shadow_mode=shadowed)


@endpoint(questions.shadow, "What shadow mode would have done differently", "scoped")
def shadow(reader: Reader, params: ShadowParameters) -> ShadowReport:
    report = shadow_report(reader.warehouse, reader.billing, params.query())
    return report if params.jobs else replace(report, jobs=[])
