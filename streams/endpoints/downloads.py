"""Reports as the CSV that the command line prints."""

from streams.csvtext import csv_chunks
from streams.endpoints import accounting, waste
from streams.endpoints.base import endpoint
from streams.endpoints.reader import Reader
from streams.questions import downloads as questions
from streams.questions.accounting import Grouping, ReportAnswer, UsageGrouping
from streams.questions.base import Body


@endpoint(questions.usage_csv, "GPU-hours and their cost, as CSV", "scoped")
def usage_csv(reader: Reader, params: UsageGrouping) -> Body:
    return _as_csv(accounting.usage.compute(reader, params))


@endpoint(questions.waste_csv, "Wasted GPU-hours by cause, as CSV", "scoped")
def waste_csv(reader: Reader, params: Grouping) -> Body:
    return _as_csv(waste.waste.compute(reader, params))


def _as_csv(answer: ReportAnswer) -> Body:
    return csv_chunks(answer.columns, ([row[name] for name in answer.columns] for row in answer.rows))
