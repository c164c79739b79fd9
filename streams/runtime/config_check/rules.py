"""Finds the settings that match nothing, are ambiguous or cannot be kept."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from difflib import get_close_matches
from fractions import Fraction
from typing import Literal

import msgspec

from streams.errors import InvalidInputError
from streams.kube.gpu import GpuCatalog
from streams.kube.readers import update_node
from streams.kubetypes.node import Node
from streams.model import ClusterInfo, NodeInfo, QueueInfo
from streams.model.gpu_models import matching_models
from streams.model.queue import ROOT_QUEUE
from streams.model.resource import CPU, GPUS, MEMORY, card_units, format_amount, is_physical, units_per_whole
from streams.runtime.config_check.facts import Facts
from streams.runtime.config_check.limits import ancestors, billed_budgets, outranked_limits
from streams.scheduler.cache.borrow_limits import borrowing_capabilities
from streams.settings import Settings
from streams.settings.scheduling import EACH_USER, EVERY_NAMESPACE

_MODEL = f"{GPUS}/"
_NAMES_SHOWN = 8


class Problem(msgspec.Struct, frozen=True):
    setting: str
    result: Literal["failed", "note"]
    detail: str


def check_settings(settings: Settings, facts: Facts) -> list[Problem]:
    """Return what is wrong with the settings and the Queue objects, and what those objects override."""
    check = _Check(settings, facts)
    failures = dict.fromkeys((*check.selector(), *check.queues(), *check.tenants(), *check.billing()))
    return [Problem(setting, "failed", detail) for setting, detail in failures] + [
        Problem(
            f"queue {name}", "note", f"its Queue object overrides the configured {', '.join(queue.overrides)}"
        )
        for name, queue in facts.queues.items()
        if queue.overrides
    ]


class _Check:
    """Each public method yields settings with what is wrong with them."""

    def __init__(self, settings: Settings, facts: Facts) -> None:
        self._settings = settings
        self._facts = facts
        self._capacity: Counter[str] = Counter(dict.fromkeys((CPU, MEMORY, GPUS), 0))
        """Of the scheduler's nodes, ready or not. It has a key for each resource that any of them ever had."""
        self._selected = 0
        cluster, catalog = ClusterInfo(), GpuCatalog(settings.gpus)
        for node in facts.nodes:
            try:
                info = update_node(NodeInfo(""), msgspec.json.decode(node.object, type=Node), catalog)
            except (msgspec.DecodeError, InvalidInputError):
                info = NodeInfo("")  # Other producers may write nodes to the ledger without their objects.
            if settings.scheduling.node_selector.items() <= info.labels.items():
                self._selected += 1
                cluster.update_capacity(info)
                amounts = {k: v for k, v in info.allocatable.amounts().items() if not is_physical(k)}
                amounts[GPUS] = card_units(Fraction(node.gpus))
                if node.model:
                    amounts[_MODEL + node.model] = amounts[GPUS]
                self._capacity.update({name: amount * node.present for name, amount in amounts.items()})
        self._rates = cluster.gpu_resources
        self._models = [name.removeprefix(_MODEL) for name in self._capacity if name.startswith(_MODEL)]
        self._children: defaultdict[str, list[QueueInfo]] = defaultdict(list)
        for queue in facts.queues.values():
            if queue.name != ROOT_QUEUE:
                self._children[queue.parent or ROOT_QUEUE].append(queue)

    def selector(self) -> Iterator[tuple[str, str]]:
        if self._settings.scheduling.node_selector and not self._selected:
            yield "scheduling.nodeSelector", f"no node in {self._facts.source} has these labels"

    def queues(self) -> Iterator[tuple[str, str]]:
        queues = self._facts.queues
        top_down = [queues.get(ROOT_QUEUE) or QueueInfo(ROOT_QUEUE)]
        for queue in top_down:
            top_down += self._children[queue.name]
        reached = {queue.name for queue in top_down}
        for name, queue in queues.items():
            if queue.problem:
                yield f"queue {name}", queue.problem
            if name not in reached and queue.parent in queues:
                yield f"queue {name}", "its parents do not lead to the root"
            elif name not in reached:
                yield from self._unknown(f"queue {name}: parent", "queue", [queue.parent], queues)
            # Volcano's scheduler writes every resource that it has seen into the root's amounts.
            if not (name == ROOT_QUEUE and queue.kind):
                for field in ("guarantee", "deserved", "capability"):
                    yield from self._resources(f"queue {name}: {field}", getattr(queue, field))
            yield from self._limits(queue)
        yield from self._guarantees(top_down)
        yield from self._borrow_limits(top_down)

    def tenants(self) -> Iterator[tuple[str, str]]:
        scheduling, facts = self._settings.scheduling, self._facts
        named = scheduling.namespaces.keys() - {EVERY_NAMESPACE}
        yield from self._unknown("scheduling.namespaces", "namespace", named, facts.namespaces)
        for name, mapping in scheduling.namespaces.items():
            setting = f"scheduling.namespaces.{name}"
            yield from self._unknown(setting, "queue", mapping.granted_queues, facts.queues)
            if self._children[mapping.default_queue]:
                yield (
                    setting,
                    f"the default queue {mapping.default_queue} has child queues, so it takes no jobs",
                )
        for index, budget in enumerate(scheduling.budgets):
            setting = f"scheduling.budgets[{index}]"
            yield from self._unknown(setting, "queue", {budget.queue} - {""}, facts.queues)
            yield from self._unknown(setting, "user", {budget.user} - {"", EACH_USER}, facts.users)
        yield from billed_budgets(self._settings, facts)

    def billing(self) -> Iterator[tuple[str, str]]:
        """An entry with an end, or for another cluster, may rightly name what is not here."""
        billing, facts = self._settings.billing, self._facts
        places = {(each.instance_type, each.model, each.pool, each.capacity_type) for each in facts.nodes}
        nodes = [
            dict(zip(("instance_type", "model", "pool", "capacity_type"), each, strict=True))
            for each in places
        ]
        for index, price in enumerate(billing.prices or ()):
            wanted = dict(price.selectors)
            if wanted.pop("cluster", facts.cluster) != facts.cluster or price.last_day:
                continue
            if wanted and not any(wanted.items() <= node.items() for node in nodes):
                setting = f"billing.prices[{index}]"
                unknown = [
                    problem
                    for key, value in wanted.items()
                    for problem in self._unknown(
                        setting, key.replace("_", " "), [value], {n[key] for n in nodes}
                    )
                ]
                yield from unknown or [(setting, f"no node in {facts.source} matches all of its selectors")]
        for index, team in enumerate(billing.teams or ()):
            if not team.last_day:
                yield from self._unknown(
                    f"billing.teams[{index}]", "namespace", team.namespaces, facts.namespaces
                )

    def _limits(self, queue: QueueInfo) -> Iterator[tuple[str, str]]:
        setting, facts = f"queue {queue.name}", self._facts
        yield from self._resources(f"{setting}: borrowLimit", queue.borrow_limit)
        classes = queue.priority_classes or ()
        yield from self._unknown(
            f"{setting}: priorityClasses", "priority class", classes, facts.priority_classes
        )
        yield from outranked_limits(queue, ancestors(queue, facts.queues))
        most = self._canonical(queue.capability).get(GPUS)
        if most is not None and (queue.gpus_per_user or 0) > most:
            yield f"{setting}: perUser.gpus", f"its capability is only {_show(GPUS, most)}"

    def _borrow_limits(self, top_down: list[QueueInfo]) -> Iterator[tuple[str, str]]:
        alone = [replace(queue, capability={}) for queue in reversed(top_down)]
        for name, limits in borrowing_capabilities(alone, self._rates).items():
            capability = self._canonical(self._facts.queues[name].capability)
            for resource, most in limits.items():
                if most > capability.get(resource, most):
                    detail = f"it would allow {_show(resource, most)} with the guarantee"
                    yield (
                        f"queue {name}: borrowLimit",
                        f"{detail}, and the capability is {_show(resource, capability[resource])}",
                    )

    def _resources(self, setting: str, amounts: Mapping[str, int]) -> Iterator[tuple[str, str]]:
        for name in amounts:
            if not name.startswith(_MODEL):
                # Nodes list resources such as huge pages with an amount of 0, and queues copy them.
                if amounts[name] or not name.startswith("hugepages-"):
                    yield from self._unknown(setting, "resource", [name], {*self._capacity, "pods"})
                continue
            model = name.removeprefix(_MODEL)
            matches = matching_models(model, self._models)
            if not matches:
                yield from self._unknown(setting, "GPU model", [model], self._models)
            elif len(matches) > 1:
                yield setting, f"{name} is ambiguous: it matches {', '.join(matches)}"

    def _guarantees(self, top_down: list[QueueInfo]) -> Iterator[tuple[str, str]]:
        """Sum the guarantees upwards, and hold each sum against its queue's capability and the nodes."""
        owed: dict[str, Counter[str]] = {}
        for queue in reversed(top_down):
            below: Counter[str] = Counter()
            for child in self._children[queue.name]:
                below.update(owed[child.name])
            total = owed[queue.name] = below | Counter(self._canonical(queue.guarantee))
            total[GPUS] = max(total[GPUS], sum(v for name, v in total.items() if name.startswith(_MODEL)))
            for name, limit in self._canonical(queue.capability).items():
                if total[name] > limit:
                    detail = f"{_show(name, total[name])} are guaranteed in it"
                    yield f"queue {queue.name}", f"{detail}, and its capability is {_show(name, limit)}"
        for name, amount in owed[ROOT_QUEUE].items():
            if name in self._capacity and amount > (capacity := self._capacity[name]):
                holders = _some(each.name for each in self._children[ROOT_QUEUE] if owed[each.name][name])
                detail = f"{_show(name, amount)} are guaranteed, and the nodes have {_show(name, capacity)}"
                yield f"guarantees of {holders or ROOT_QUEUE}", detail

    def _canonical(self, amounts: Mapping[str, int]) -> dict[str, int]:
        """Spell GPUs as `gpus`, and models by their full names."""
        canonical: Counter[str] = Counter()
        for name, amount in amounts.items():
            matches = (
                matching_models(name.removeprefix(_MODEL), self._models) if name.startswith(_MODEL) else []
            )
            if name not in self._rates:
                canonical[_MODEL + matches[0] if len(matches) == 1 else name] += amount
            elif GPUS not in amounts:
                canonical[GPUS] += card_units(amount * self._rates[name] / 1000)
        return canonical

    def _unknown(
        self, setting: str, what: str, names: Iterable[str], known: Collection[str] | None
    ) -> Iterator[tuple[str, str]]:
        if known is None:
            return
        for name in sorted(each for each in names if each not in known):
            close = get_close_matches(name, list(known), 1)
            hint = f"did you mean {close[0]}?" if close else f"it has {_some(filter(None, known)) or 'none'}"
            yield setting, f"{self._facts.source} has no {what} {name}; {hint}"


def _some(names: Iterable[str]) -> str:
    ordered = sorted(names)
    return ", ".join(ordered[:_NAMES_SHOWN]) + (" and more" if len(ordered) > _NAMES_SHOWN else "")


def _show(name: str, amount: int) -> str:
    return f"{format_amount(name, amount / units_per_whole(name))} {name}"
