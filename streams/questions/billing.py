"""The billing rules, and the caller's place in them."""

from streams.messages.base import Message
from streams.questions.base import Parameters, Question
from streams.settings.billing import BillingRules


class Units(Message):
    currency: str
    timezone: str


class RulesVersion(Message):
    version: int
    stored: str
    source: str
    changes: list[str]
    billing: BillingRules


class ScopeAnswer(Message):
    admin: bool
    user: str | None
    team: str | None


units = Question("billing", "/api/v1/billing", Parameters, Units)
history = Question("billing", "/api/v1/billing/history", Parameters, list[RulesVersion])
scope = Question("billing", "/api/v1/scope", Parameters, ScopeAnswer)
