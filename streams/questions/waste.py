"""Waste by cause, and shadow mode's verdict."""

from typing import Annotated

from msgspec import Meta

from streams.answers.waste import Advice, ShadowReport
from streams.questions.accounting import Grouping, ReportAnswer, TimeRange
from streams.questions.base import Question


class WasteAnswer(ReportAnswer):
    advice: list[Advice]
    """The changes that would win most, the best first. Only administrators get them."""
    shadow_mode: bool = False
    """Whether shadow mode ran within the range, so that its report may have rows."""


class ShadowParameters(TimeRange, kw_only=True):
    jobs: Annotated[bool, Meta(description="Also a row for each job")] = False


waste = Question("waste", "/api/v1/waste", Grouping, WasteAnswer)
shadow = Question("waste", "/api/v1/shadow", ShadowParameters, ShadowReport)
