"""What `doctor` says of the admission policies that check who submits."""

from typing import Literal

from streams.connector.client.discovery import discover
from streams.connector.client.rest import ApiError, KubeClient, api_path
from streams.kube.kinds import KINDS, Kind
from streams.kube.pruning import Pruner
from streams.kube.submitters import BINDING, POLICY, SubmitterCheck, submitter_checks
from streams.kube.workloads.carriers import CARRIER_KINDS
from streams.kube.workloads.table import WORKLOAD_KINDS
from streams.kubetypes.meta import KubeObject
from streams.settings import Settings
from streams.timestamps import format_time

_UNCHECKED = "anyone can bill a colleague, unless the Namespace names the user"
_SCOPES = {"In": "only in", "NotIn": "not in"}


async def check_submitters(
    client: KubeClient, settings: Settings
) -> tuple[Literal["ok", "note", "warning"], str]:
    try:
        bindings, policies = [await _listed(client, KINDS[name], settings) for name in (BINDING, POLICY)]
    except ApiError as error:
        return "note", f"the admission policies cannot be read, so they verify no hours: {error.message}"
    checks = list(submitter_checks(bindings, policies))
    if bindings and not checks:
        return "warning", f"the policy of the binding {bindings[0].metadata.name} is missing: {_UNCHECKED}"
    if not checks:
        return "note", f"no admission policy is in force: {_UNCHECKED}"
    check = max(checks, key=lambda each: each.denies)
    if not check.denies:
        return (
            "note",
            f"the admission policy only warns: {_UNCHECKED}; set the chart's submitters.action to deny",
        )
    if keys := [key for key in settings.accounting.user_keys if key not in check.keys]:
        return (
            "warning",
            f"the admission policy does not check {', '.join(keys)}: add to the chart's userKeys",
        )
    if kinds := _unchecked_kinds(check):
        return "warning", f"the admission policy does not check {', '.join(kinds)}: upgrade the chart"
    if check.since is None:
        name = check.binding.metadata.name
        return (
            "warning",
            f"the binding {name} was edited, so it verifies no hours: delete it and run Helm again",
        )
    scope = "".join(
        f"; {_SCOPES.get(each.operator, each.operator)} {', '.join(each.values)}"
        for each in check.binding.spec.match_resources.namespace_selector.match_expressions
    )
    return "ok", f"the admission policy has denied other users' names since {format_time(check.since)}{scope}"


async def _listed(client: KubeClient, kind: Kind, settings: Settings) -> list[KubeObject]:
    if not (served := await discover(client, kind)):
        return []
    items = client.items(api_path(served.api_version, kind.plural), {"labelSelector": kind.label_selector})
    pruner = Pruner(settings)
    return [pruner.read(kind, each) async for each in items]


def _unchecked_kinds(check: SubmitterCheck) -> list[str]:
    rules = check.policy.spec.match_constraints.resource_rules
    return [
        row.name
        for row in (*WORKLOAD_KINDS, *CARRIER_KINDS)
        if not any(row.group in rule.api_groups and row.resource in rule.resources for rule in rules)
    ]
