"""Prices what the scheduler's copy has found, and takes out what the viewer may not see."""

import re

from streams.access.scoped_warehouse import ANOTHER_JOB, ScopedWarehouse
from streams.billing.tariff import Tariff
from streams.endpoints.reader import Reader
from streams.errors import ForbiddenError, InvalidInputError, NotFoundError
from streams.forecast.cost import cost_range
from streams.forecast.messages import Evictions, Forecast, Outlook
from streams.timestamps import format_time
from streams.warehouse.billing_rules import find_tariff
from streams.warehouse.queries.clusters import live_clusters

# The messages of these reasons name only nodes, and what the question itself names.
_IMPERSONAL = (
    *("TooLarge", "NoMatchingNodes", "NotEnoughResources", "WaitingForRelease", "QueueNotFound"),
    *("OtherScheduler", "NotBinding", "Suspended"),
)
_ABOUT_THE_QUEUE = re.compile(r"; the queue .* is guaranteed .*")


def only_cluster(reader: Reader) -> str:
    names = live_clusters(reader.warehouse)
    if not names:
        raise NotFoundError("no cluster is being watched")
    if len(names) > 1:
        raise InvalidInputError(
            f"the clusters {', '.join(sorted(names))} are watched: name one with --cluster"
        )
    return names[0]


def forecast(reader: Reader, cluster: str, outlook: Outlook) -> Forecast:
    tariff = find_tariff(reader.warehouse, reader.billing)
    message, victims = outlook.message, list(dict.fromkeys(each.job for each in outlook.victims))
    if isinstance(reader.warehouse, ScopedWarehouse):
        if not _belongs_there(reader, tariff, outlook):
            withheld = f"of {outlook.reason}; the details are for those who have jobs in {outlook.namespace}"
            message = _ABOUT_THE_QUEUE.sub("", message) if outlook.reason in ("", *_IMPERSONAL) else withheld
        own = reader.warehouse.own_jobs(victims)
        victims = [name if name in own else ANOTHER_JOB for name in victims]
        message = reader.warehouse.anonymous(message)
    pods, gpus = sum(each.pods for each in outlook.victims), sum(each.gpus for each in outlook.victims)
    least, most = cost_range(tariff, outlook.start or outlook.as_of, outlook.holdings)
    return Forecast(
        cluster=cluster,
        as_of=format_time(outlook.as_of),
        verdict=outlook.verdict,
        start=format_time(outlook.start) if outlook.start else None,
        reason=outlook.reason,
        message=message,
        evicts=Evictions(jobs=victims, pods=pods, gpus=gpus) if victims else None,
        currency=tariff.rules.currency,
        least_cost=least,
        most_cost=most,
    )


def _belongs_there(reader: Reader, tariff: Tariff, outlook: Outlook) -> bool:
    """Whether the viewer may hear of the namespace's queues, quotas and budgets. Anyone can name a namespace."""
    scope, now, namespace = reader.scope, outlook.as_of, outlook.namespace
    assert scope
    owner = tariff.team(now, namespace, "")
    if scope.user is None and owner not in ("", scope.team):
        raise ForbiddenError(f"the namespace {namespace} does not belong to the team {scope.team}")
    if outlook.user != scope.user and tariff.team(now, namespace, outlook.user) != scope.team:
        return False
    if owner and owner == (scope.team or tariff.team(now, "", outlook.user)):
        return True
    used = "SELECT 1 FROM all_scheduling_events WHERE namespace = {namespace:String} LIMIT 1"
    return bool(reader.warehouse.query(used, {"namespace": namespace}))
