"""A depth-first search for the members of a request, and a place for each."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from streams.model import TaskInfo
from streams.scheduler.pending.request import PodSetRequest

_State = tuple[int, int, Counter[str]]
"""The index of the next task, how many optional ones are still wanted, and how many of them by role."""


@dataclass(slots=True)
class Steps:
    """A search's budget. Counting steps, and not time, keeps the engine deterministic."""

    left: float

    def spend(self, steps: float = 1) -> bool:
        """Return whether there were any left."""
        self.left -= steps
        return self.left + steps > 0


@dataclass(slots=True)
class MemberSearch:
    request: PodSetRequest
    ways: Callable[[TaskInfo], Iterator[object]]
    """Places a task in one way after another. Each time that it is resumed, it first undoes the last."""
    is_done: Callable[[], bool]
    """Whether the tasks that are placed will do."""
    are_alike: Callable[[TaskInfo, TaskInfo], bool]
    steps: Steps

    def run(self, order: Sequence[TaskInfo]) -> bool:
        """Try the tasks in an order that has the mandatory ones first. After a failure the caller must roll back."""
        request = self.request
        start = (0, request.count - len(request.mandatory), Counter(request.wanted_by_role))
        stack: list[Iterator[_State]] = [iter([start])]
        while stack:
            state = next(stack[-1], None)
            if state is None:
                stack.pop()
                continue
            index, wanted, by_role = state
            if index >= len(request.mandatory) and wanted <= 0 and not by_role and self.is_done():
                return True
            if not self.steps.spend():
                return False
            if index < len(order):
                stack.append(self._choices(order, *state))
        return False

    def _choices(
        self, order: Sequence[TaskInfo], index: int, wanted: int, by_role: Counter[str]
    ) -> Iterator[_State]:
        task = order[index]
        if index < len(self.request.mandatory):
            for _ in self.ways(task):
                yield index + 1, wanted, by_role
            return
        if task.role in by_role or wanted > by_role.total() or not by_role:
            for _ in self.ways(task):
                yield index + 1, wanted - 1, by_role - Counter((task.role,)) if by_role else by_role
        # Leaving this task out and taking its like instead would only repeat what has just failed.
        following = next(
            (at for at in range(index + 1, len(order)) if not self.are_alike(task, order[at])), len(order)
        )
        rest = order[following:]
        if len(rest) >= max(wanted, 1) and (not by_role or by_role <= Counter(each.role for each in rest)):
            yield following, wanted, by_role
