"""The billing rules, and the caller's place in them."""

from msgspec.structs import replace

from streams.access.scope import Scope
from streams.billing.differences import describe_changes
from streams.endpoints.base import endpoint
from streams.endpoints.reader import Reader
from streams.questions import billing as questions
from streams.questions.base import Parameters
from streams.questions.billing import RulesVersion, ScopeAnswer, Units
from streams.settings.billing import BillingRules
from streams.timestamps import format_time
from streams.warehouse.billing_rules import billing_versions, stored_rules


@endpoint(questions.units, "The currency and time zone of reports", "scoped")
def units(reader: Reader, params: Parameters) -> Units:
    rules = stored_rules(reader.warehouse)
    return Units(rules.currency, rules.timezone)


@endpoint(questions.history, "The versions of the billing rules, the oldest first", "scoped")
def history(reader: Reader, params: Parameters) -> list[RulesVersion]:
    versions, before = [], BillingRules()
    for number, written, source, whole in billing_versions(reader.warehouse):
        rules = _own_teams(whole, reader.scope) if reader.scope else whole
        versions.append(
            RulesVersion(number, format_time(written), source, describe_changes(before, rules), rules)
        )
        before = rules
    return versions


@endpoint(questions.scope, "Whose use the caller sees", "scoped")
def scope(reader: Reader, params: Parameters) -> ScopeAnswer:
    own = reader.scope
    return ScopeAnswer(False, own.user, own.team) if own else ScopeAnswer(True, None, None)


def _own_teams(rules: BillingRules, own: Scope) -> BillingRules:
    return replace(rules, teams=tuple(team for team in rules.teams if team.name == own.team))
