"""A depth-first search for the members of a request, and a place for each."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from streams.model import TaskInfo
from streams.scheduler.pending.request import PodSetRequest

_State = tuple[int, int, Counter[str]]
"""The index of the next task, how many optional ones are still wanted, and how many of them by role."""


class Steps:
    """A search's budget. Counting steps, and not time, keeps the engine deterministic."""

    def __init__(self, budget: float, per_pod: float = 0) -> None:
        """Each pod by which the search gets further than before earns up to `per_pod` steps back."""
        self.left = self._budget = budget
        self._per_pod = per_pod
        self.taken = 0.0

    def spend(self, steps: float = 1) -> bool:
        """Return whether there were any left."""
        self.left, self.taken = self.left - steps, self.taken + steps
        return self.left + steps > 0

    def note_progress(self) -> None:
        self.left = min(self._budget, self.left + self._per_pod)


@dataclass(slots=True)
class MemberSearch:
    request: PodSetRequest
    ways: Callable[[TaskInfo], Iterator[object]]
    """Places a task in one way after another. Each time that it is resumed, it first undoes the last."""
    is_ready: Callable[[], bool]
    """Whether the plugins find that enough tasks are placed. If not, more are added."""
    are_alike: Callable[[TaskInfo, TaskInfo], bool]
    steps: Steps
    finish: Callable[[], bool] = lambda: True
    """The last word on a placement that is ready."""

    def run(self, order: Sequence[TaskInfo]) -> bool:
        """Try the tasks in an order that has the mandatory ones first. After a failure the caller must roll back."""
        request = self.request
        start = (0, request.count - len(request.mandatory), Counter(request.wanted_by_role))
        fewest_wanted = request.count
        stack: list[Iterator[_State]] = [iter([start])]
        while stack:
            state = next(stack[-1], None)
            if state is None:
                stack.pop()
                continue
            index, wanted, by_role = state
            if index >= len(request.mandatory) and wanted <= 0 and not by_role and self.is_ready():
                if self.finish():
                    return True
                continue
            if fewest_wanted > (missing := wanted + max(0, len(request.mandatory) - index)):
                fewest_wanted = missing
                self.steps.note_progress()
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
