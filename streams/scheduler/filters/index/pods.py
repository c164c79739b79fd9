"""Where the pods of a set are. A set is counted when first asked for, and then kept up to date."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain

from streams.kube.kinds import Kind
from streams.kubetypes.meta import KubeObject
from streams.model import ClusterInfo, JobInfo, TaskInfo
from streams.scheduler.cache.node_table import NodeTable
from streams.scheduler.filters.index.counts import Counts
from streams.scheduler.filters.index.selectors import NAMESPACE, PodSelector, SelectorIndex

_SETS_KEPT = 256
_LABELS_KEPT = 32
_ANCHORS_COMPARED = 4


class PodIndex:
    def __init__(self, cluster: ClusterInfo, table: NodeTable) -> None:
        self._cluster = cluster
        self._table = table
        self._sets = SelectorIndex[tuple[PodSelector, Counts]](cluster)
        self._by_label: dict[str, dict[str, set[TaskInfo]]] = {}
        """Placed pods by key and value, for the keys that selectors have lately named."""

    def of(self, pods: PodSelector) -> Counts:
        known = self._sets.values
        if pods.key in known:
            known[pods.key] = known.pop(pods.key)
            return known[pods.key][1]
        if self not in self._cluster.watchers:
            self._cluster.watchers.append(self)
        if len(known) >= _SETS_KEPT:
            self._sets.remove(next(iter(known)))
        counts = Counts(self._table)
        for task in self._candidates(pods):
            if pods.matches(task, self._cluster):
                counts.change(task, 1)
        return self._sets.add(pods, (pods, counts))[1]

    def added(self, task: TaskInfo, job: JobInfo) -> None:
        if task.node_name:
            for key, by_value in self._by_label.items():
                _file(task, key, by_value)
            for _, counts in self._sets.holding(task):
                counts.change(task, 1)

    def removed(self, task: TaskInfo, job: JobInfo) -> None:
        if task.node_name:
            for key, by_value in self._by_label.items():
                value = _value(task, key)
                if value is not None:
                    by_value[value].remove(task)
                    if not by_value[value]:
                        del by_value[value]
            for _, counts in self._sets.holding(task):
                counts.change(task, -1)

    def object_changed(self, kind: Kind, found: KubeObject) -> None:
        if kind.kind == "Namespace":
            for pods, _ in list(self._sets.values.values()):
                if any(selector is not None for _, selector in pods.scopes):
                    self._sets.remove(pods.key)

    def _candidates(self, pods: PodSelector) -> Iterable[TaskInfo]:
        choices: list[list[Collection[TaskInfo]]] = [
            [self._labelled(key).get(value, ()) for value in set(values)]
            for key, values in pods.anchors()[:_ANCHORS_COMPARED]
        ]
        present = [each.key for each in pods.requirements if each.operator == "Exists"]
        if present and not choices:
            choices.append(list(self._labelled(present[0]).values()))
        if not choices:
            return self._placed()
        return chain.from_iterable(min(choices, key=lambda groups: sum(map(len, groups))))

    def _labelled(self, key: str) -> dict[str, set[TaskInfo]]:
        by_value = self._by_label.pop(key, None)
        if by_value is None:
            by_value = {}
            for task in self._placed():
                _file(task, key, by_value)
            if len(self._by_label) >= _LABELS_KEPT:
                del self._by_label[next(iter(self._by_label))]
        self._by_label[key] = by_value
        return by_value

    def _placed(self) -> Iterator[TaskInfo]:
        return chain.from_iterable(node.tasks.values() for node in self._cluster.nodes.values())


def _value(task: TaskInfo, key: str) -> str | None:
    return task.namespace if key == NAMESPACE else task.labels.get(key)


def _file(task: TaskInfo, key: str, by_value: dict[str, set[TaskInfo]]) -> None:
    value = _value(task, key)
    if value is not None:
        by_value.setdefault(value, set()).add(task)
