"""The sets of pods whose eviction makes room for one task on one node."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

from streams.model import NodeInfo, TaskInfo
from streams.model.resource import GPUS, is_physical
from streams.scheduler.cache.demand import NodeCharge
from streams.scheduler.cache.node_table import PODS
from streams.scheduler.placement.search import Steps
from streams.scheduler.preemption.victims import Harm, VictimGroup


class Judge(Protocol):
    def groups(self, tasks: Sequence[TaskInfo]) -> list[VictimGroup] | None:
        """Return all that goes if these pods go, or None if some of that is protected."""

    def allows(self, groups: Sequence[VictimGroup]) -> bool:
        """Whether grounds and disruption budgets let them go, beside the victims so far."""

    def harm(self, groups: Sequence[VictimGroup], gained: int = 1) -> Harm: ...


class NodeDryRun:
    """One node, as it would be without some of its pods."""

    def __init__(self, node: NodeInfo, on_node: NodeCharge) -> None:
        self._node = node
        self._on_node = on_node
        wanted = {name: amount for name, amount in on_node.charge.amounts().items() if not is_physical(name)}
        if on_node.cards:
            wanted[GPUS] = on_node.cards * on_node.share
        room = node.future_idle
        self._wanted = {**wanted, PODS: 1}
        self._room = {name: room.get(name) for name in wanted}
        self._room[PODS] = node.allocatable.max_task_num - len(node.tasks) + node.releasing_tasks
        self._short = [
            name for name, amount in self._wanted.items() if amount > self._room[name] and name != GPUS
        ]
        self._card_use = node.card_use(future=True) if on_node.cards else {}
        self._lacks_cards = not self._cards_fit(())

    def fits_without(self, tasks: Iterable[TaskInfo]) -> bool:
        here = self._here(tasks)
        return all(self._room_without(here, name) >= self._wanted[name] for name in self._short) and (
            not self._lacks_cards or self._cards_fit(here)
        )

    def pods_without(self, tasks: Iterable[TaskInfo]) -> int:
        """Return how many such tasks would then fit."""
        here = self._here(tasks)
        return min(self._room_without(here, name) // amount for name, amount in self._wanted.items())

    def coverage(self, tasks: Iterable[TaskInfo]) -> float:
        """Return the sum, over what is short, of the part that these pods would free."""
        here = self._here(tasks)
        return sum(
            min(
                1,
                (self._room_without(here, name) - self._room[name])
                / max(1, self._wanted[name] - self._room[name]),
            )
            for name in ((*self._short, GPUS) if self._lacks_cards else self._short)
        )

    def _here(self, tasks: Iterable[TaskInfo]) -> list[TaskInfo]:
        return [task for task in tasks if task.node_name == self._node.name]

    def _room_without(self, here: Sequence[TaskInfo], name: str) -> int:
        return self._room[name] + (
            len(here) if name == PODS else sum([task.resreq.get(name) for task in here])
        )

    def _cards_fit(self, here: Sequence[TaskInfo]) -> bool:
        on_node = self._on_node
        if not on_node.cards:
            return True
        use = dict(self._card_use)
        for task in here:
            for index, units in task.cards:
                use[index] -= units
        return sum([free >= on_node.share for free in self._node.idle_by_card(use)]) >= on_node.cards


class DeviceDryRun(NodeDryRun):
    """The same for a task that also needs DRA devices."""

    def __init__(
        self,
        node: NodeInfo,
        on_node: NodeCharge,
        serves_without: Callable[[frozenset[str]], bool],
        holds_devices: Callable[[TaskInfo], bool],
    ) -> None:
        super().__init__(node, on_node)
        self._serves_without = serves_without
        self._holds_devices = holds_devices
        self._lacks_devices = not serves_without(frozenset())
        if on_node.claimed:
            self._wanted[GPUS], self._room[GPUS] = on_node.charge.get(GPUS), node.future_idle.get(GPUS)

    def fits_without(self, tasks: Iterable[TaskInfo]) -> bool:
        tasks = list(tasks)
        return super().fits_without(tasks) and (
            not self._lacks_devices
            or self._serves_without(frozenset(task.uid for task in tasks if self._holds_devices(task)))
        )

    def coverage(self, tasks: Iterable[TaskInfo]) -> float:
        tasks = list(tasks)
        holders = [task for task in tasks if self._lacks_devices and self._holds_devices(task)]
        freed = sum(max(1, task.resreq.get(GPUS)) for task in holders)
        return super().coverage(tasks) + min(1, freed / max(1, self._on_node.claimed))


class NodeVictims:
    def __init__(
        self, dry_run: NodeDryRun, judge: Judge, candidates: Sequence[TaskInfo], required: Sequence[TaskInfo]
    ) -> None:
        """`required` pods must go in any case, to lift a filter."""
        self._dry_run = dry_run
        self._judge = judge
        self._required = list(required)
        singles = {
            task: groups for task in candidates if task not in required and (groups := judge.groups([task]))
        }
        self._coverage = {task: dry_run.coverage(_tasks(groups)) for task, groups in singles.items()}
        self._harm = {task: judge.harm(groups) for task, groups in singles.items() if self._coverage[task]}
        self._candidates = sorted(self._harm, key=self._harm.__getitem__)

    def is_hopeless(self) -> bool:
        """Whether the node is too full even without all the candidates."""
        return not self._dry_run.fits_without((*self._required, *self._candidates))

    def best(self) -> list[VictimGroup] | None:
        """Compare a few greedy choices: the least harmful pods, the largest ones, and one pod alone."""
        if (groups := self._sufficient([])) is not None:
            return groups if self._judge.allows(groups) else None
        alone = next((found for task in self._candidates if (found := self._allowed([task]))), None)
        if alone and self._candidates[0] in _tasks(alone):
            return alone
        by_size = sorted(self._candidates, key=lambda task: (self._harm[task][0][:3], -self._coverage[task]))
        orders = [self._candidates] if by_size == self._candidates else [self._candidates, by_size]
        choices = [each for each in (alone, *map(self._gather, orders)) if each]
        return min(choices, key=self._judge.harm, default=None)

    def every(self, steps: Steps) -> Iterator[list[VictimGroup]]:
        """Yield each allowed set that has no pod to spare, while the steps last."""
        seen: set[frozenset[TaskInfo]] = set()

        def extend(chosen: list[TaskInfo], start: int) -> Iterator[list[VictimGroup]]:
            groups = self._judge.groups([*self._required, *chosen])
            if groups is None or not steps.spend(0.25) or not self._judge.allows(groups):
                return
            gone = frozenset(_tasks(groups))
            if self._dry_run.fits_without(gone):
                if gone not in seen and self._without_the_needless(chosen) == chosen:
                    seen.add(gone)
                    yield groups
                return
            for index in range(start, len(self._candidates)):
                if not self._dry_run.fits_without(
                    {*gone, *self._candidates[index:]}
                ) and not self._pulls_others(index):
                    return
                if self._candidates[index] not in gone:
                    yield from extend([*chosen, self._candidates[index]], index + 1)

        return extend([], 0)

    def _pulls_others(self, start: int) -> bool:
        """Whether a later candidate's job has an earlier one too, which may go with it."""
        return not {task.job for task in self._candidates[start:]}.isdisjoint(
            task.job for task in self._candidates[:start]
        )

    def _sufficient(self, chosen: Sequence[TaskInfo]) -> list[VictimGroup] | None:
        groups = self._judge.groups([*self._required, *chosen])
        return groups if groups is not None and self._dry_run.fits_without(_tasks(groups)) else None

    def _allowed(self, chosen: Sequence[TaskInfo]) -> list[VictimGroup] | None:
        groups = self._sufficient(chosen)
        return groups if groups is not None and self._judge.allows(groups) else None

    def _gather(self, order: Sequence[TaskInfo]) -> list[VictimGroup] | None:
        """Take pods in this order until there is room. Check the grounds at each step only if the result lacks them."""
        checks: list[Callable[[list[TaskInfo]], bool]] = [bool, self._may_go]
        for may_go in checks:
            chosen: list[TaskInfo] = []
            for task in order:
                if may_go([*chosen, task]):
                    chosen.append(task)
                    if self._dry_run.fits_without((*self._required, *chosen)):
                        break
            if groups := self._allowed(self._without_the_needless(chosen)):
                return groups
        return None

    def _may_go(self, chosen: list[TaskInfo]) -> bool:
        groups = self._judge.groups([*self._required, *chosen])
        return groups is not None and self._judge.allows(groups)

    def _without_the_needless(self, chosen: list[TaskInfo]) -> list[TaskInfo]:
        # Only where a job has several pods among them can one pod's going take another along.
        entangled = len({task.job for task in (*self._required, *self._candidates)}) < len(
            self._required
        ) + len(self._candidates)
        for task in reversed(chosen):
            rest = [each for each in chosen if each is not task]
            if (
                self._sufficient(rest) is not None
                if entangled
                else self._dry_run.fits_without((*self._required, *rest))
            ):
                chosen = rest
        return chosen


def _tasks(groups: Iterable[VictimGroup]) -> list[TaskInfo]:
    return [task for group in groups for task in group.tasks]
