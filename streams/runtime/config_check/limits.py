"""Finds the queue limits and the budgets that can have no effect."""

from collections.abc import Iterator, Mapping

from streams.billing.tariff import Tariff
from streams.model import QueueInfo
from streams.runtime.config_check.facts import Facts
from streams.settings import Settings
from streams.settings.billing import BillingRules
from streams.settings.scheduling import EACH_TEAM
from streams.settings.section import format_duration

_PLACE = ("instance_type", "model", "pool", "capacity_type")


def outranked_limits(queue: QueueInfo, above: list[QueueInfo]) -> Iterator[tuple[str, str]]:
    """Yield the settings of a queue that allow more than one of the queues above it does."""
    for other in above:
        if queue.max_time and other.max_time and queue.max_time > other.max_time:
            yield (
                f"queue {queue.name}: maxTime",
                f"the queue {other.name} allows only {format_duration(other.max_time)}",
            )
        for key, own, most in (
            ("gpus", queue.gpus_per_user, other.gpus_per_user),
            ("jobs", queue.jobs_per_user, other.jobs_per_user),
        ):
            if own is not None and most is not None and own > most:
                yield f"queue {queue.name}: perUser.{key}", f"the queue {other.name} allows a user less"
        if other.priority_classes is not None:
            for name in sorted(set(queue.priority_classes or ()).difference(other.priority_classes)):
                yield f"queue {queue.name}: priorityClasses", f"the queue {other.name} does not allow {name}"


def ancestors(queue: QueueInfo, queues: Mapping[str, QueueInfo]) -> list[QueueInfo]:
    """It stops at a repeat, because Queue objects can form a ring."""
    found = [queue]
    while (parent := queues.get(found[-1].parent)) and parent not in found:
        found.append(parent)
    return found[1:]


def billed_budgets(settings: Settings, facts: Facts) -> Iterator[tuple[str, str]]:
    """Yield the budgets that name no team of the billing rules, or whose cost would miss some GPUs."""
    rules = settings.billing.over(facts.billing or BillingRules())
    teams, tariff = {team.name for team in rules.teams}, Tariff(rules)
    places = (
        {**{name: getattr(node, name) for name in _PLACE}, "cluster": facts.cluster}
        for node in facts.nodes
        if node.present and node.gpus
    )
    unpriced = sorted({place["model"] or "unnamed" for place in places if not _ever_priced(tariff, place)})
    for index, budget in enumerate(settings.scheduling.budgets):
        setting = f"scheduling.budgets[{index}]"
        # A cluster cannot tell what has been stored with `billing apply`.
        knows_teams = facts.billing or settings.billing.teams is not None
        if knows_teams and budget.team and not (teams if budget.team == EACH_TEAM else budget.team in teams):
            yield (
                setting,
                f"the billing rules have no team {budget.team}; they have {', '.join(sorted(teams)) or 'none'}",
            )
        if budget.cost is not None and unpriced and (facts.billing or settings.billing.prices is not None):
            yield setting, f"these GPUs have no price, so they would cost nothing: {', '.join(unpriced)}"


def _ever_priced(tariff: Tariff, place: Mapping[str, str]) -> bool:
    return any(rate.selectors.items() <= place.items() for rate in tariff.rates["gpu"])
