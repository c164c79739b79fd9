"""Why a task does not fit, in Volcano's words."""

from collections import Counter
from collections.abc import Mapping

from streams.model.task import TaskInfo


def histogram(counts: Mapping[str, int]) -> str:
    """Format counts as `1 Insufficient cpu, 2 Too many pods`, sorted as text."""
    return ", ".join(sorted(f"{count} {reason}" for reason, count in counts.items()))


class FitError(Exception):
    """Why one task does not fit one node. A predicate raises it to reject the node."""

    def __init__(self, task: TaskInfo, node_name: str, *reasons: str) -> None:
        super().__init__(
            f"task {task.namespace}/{task.name} on node {node_name} fit failed: {', '.join(reasons)}"
        )
        self.node_name = node_name
        self.reasons = reasons


class FitErrors(Exception):
    """Why one task fits no node, counted by reason."""

    def __init__(self) -> None:
        super().__init__()
        self._prefix = ""
        self._reasons_by_node: dict[str, tuple[str, ...]] = {}
        self._tallied: Counter[str] = Counter()

    def set_error(self, prefix: str) -> None:
        """Replace the words before the histogram."""
        self._prefix = prefix

    def set_node_error(self, node_name: str, error: Exception) -> None:
        """Record why a node was rejected, replacing any earlier error of that node."""
        self._reasons_by_node[node_name] = error.reasons if isinstance(error, FitError) else (str(error),)

    def tally(self, reason: str, nodes: int) -> None:
        """Count further nodes without naming them."""
        if nodes:
            self._tallied[reason] += nodes

    def counts(self) -> dict[str, int]:
        """Return the number of nodes for each reason."""
        named = Counter(reason for reasons in self._reasons_by_node.values() for reason in reasons)
        return dict(named + self._tallied)

    def __str__(self) -> str:
        nodes = len(self._reasons_by_node) + self._tallied.total()
        prefix = self._prefix or f"0/{nodes} nodes are available"
        return f"{prefix}: {histogram(self.counts())}." if nodes else prefix


def merge_errors(*errors: Exception | None) -> Exception | None:
    """Combine errors into one that numbers them. Returns None if all are None."""
    numbered = [f"{number}: {error}" for number, error in enumerate(filter(None, errors), 1)]
    return Exception(f"errors:  {', '.join(numbered)}") if numbered else None
