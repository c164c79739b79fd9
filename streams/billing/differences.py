"""Says how two versions of the billing rules differ."""

import json
from collections.abc import Iterator, Mapping

import msgspec

from streams.settings.billing import BillingRules, Dated

_Entries = dict[str, str]
"""The value of each entry, by a description of what it is for."""
_PRICES = {"gpu": "price", "cpu": "CPU price", "memory": "memory price"}


def describe_changes(before: BillingRules, after: BillingRules) -> list[str]:
    """One line for each change that can alter a report. The order of entries is not one."""
    return list(_differences(_entries(before), _entries(after)))


def _differences(before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[str]:
    for subject, value in after.items():
        if subject not in before:
            yield f"added {subject}: {value}"
        elif value != before[subject]:
            yield f"changed {subject}: {before[subject]} -> {value}"
    yield from (f"removed {subject}: {value}" for subject, value in before.items() if subject not in after)


def _entries(rules: BillingRules) -> _Entries:
    entries = {"currency": rules.currency, "timezone": rules.timezone, "provider": rules.provider}
    for price in rules.prices:
        keys = {field.name: field.encode_name for field in msgspec.structs.fields(price)}
        where = ", ".join(f"{keys[name]} {value!r}" for name, value in price.selectors.items())
        for resource, amount in price.amounts.items():
            subject = f"the {_PRICES[resource]} of {where or 'everything'}{_since(price)}"
            entries[subject] = f"{str(amount).removesuffix('.0')}{_until(price)}"
    for team in rules.teams:
        for kind, name in sorted(team.members):
            entries[f"the team of {kind} {name!r}{_since(team)}"] = f"{team.name!r}{_until(team)}"
    for field in msgspec.structs.fields(rules.invoices):
        entries[f"invoices.{field.encode_name}"] = json.dumps(getattr(rules.invoices, field.name))
    return entries


def _since(entry: Dated) -> str:
    return f" from {entry.first_day}" if entry.first_day else ""


def _until(entry: Dated) -> str:
    return f" to {entry.last_day}" if entry.last_day else ""
