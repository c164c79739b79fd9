"""Learns which shapes of GPU pod a cluster runs, from the pods that it has seen."""

from heapq import nlargest

from streams.model import JobInfo, Shape, TaskInfo

_SHAPES_IN_USE = 32
_SHAPES_REMEMBERED = 512
# Pods are counted after a number of changes that doubles up to this, so that a new cluster learns quickly.
_MOST_CHANGES_BETWEEN_COUNTS = 4096
_KEPT_AT_EACH_COUNT = 0.9
_DRIFT_WORTH_RESCORING = 0.05


class PodMix:
    """A fading sum of counts of the unfinished pods. Those survive a restart, and so the mix does."""

    def __init__(self) -> None:
        self.common: list[tuple[Shape, float]] = []
        """The commonest shapes, each with its part of them."""
        self._present: dict[Shape, int] = {}
        self._remembered: dict[bytes, tuple[Shape, float]] = {}
        self._changes = 0
        self._changes_between_counts = 1

    def added(self, task: TaskInfo, job: JobInfo) -> None:
        shape = task.shape
        if shape.gpu.dialect:
            self._present[shape] = self._present.get(shape, 0) + 1
            self._changes += 1

    def removed(self, task: TaskInfo, job: JobInfo) -> None:
        pods = self._present.get(task.shape)
        if pods == 1:
            del self._present[task.shape]
        elif pods:
            self._present[task.shape] = pods - 1

    def learn(self) -> bool:
        """True if `common` has changed, which it does only once the mix has moved enough to matter."""
        if self._changes < self._changes_between_counts:
            return False
        self._changes = 0
        self._changes_between_counts = min(2 * self._changes_between_counts, _MOST_CHANGES_BETWEEN_COUNTS)
        counts = {key: (shape, pods * _KEPT_AT_EACH_COUNT) for key, (shape, pods) in self._remembered.items()}
        for shape, present in self._present.items():
            counts[shape.fit_key] = (shape, counts.get(shape.fit_key, (shape, 0))[1] + present)
        # By GPUs and not by pods, so that rare large pods make the list.
        ranked = nlargest(_SHAPES_REMEMBERED, counts.values(), key=_gpus)
        self._remembered = {entry[0].fit_key: entry for entry in ranked}
        common = ranked[:_SHAPES_IN_USE]
        if _drift(self.common, common) < _DRIFT_WORTH_RESCORING:
            return False
        total = sum(pods for _, pods in common)
        self.common = [(shape, pods / total) for shape, pods in common]
        return True


def _gpus(entry: tuple[Shape, float]) -> float:
    shape, pods = entry
    # A request for card memory has no size until its node is known.
    return pods * float(shape.gpu.nominal or 0.5)


def _drift(old: list[tuple[Shape, float]], new: list[tuple[Shape, float]]) -> float:
    """The part of all GPU demand that has moved from some shapes to others."""
    moved: dict[bytes, float] = {}
    for sign, mix in ((-1, old), (1, new)):
        total = sum(map(_gpus, mix))
        for entry in mix:
            moved[entry[0].fit_key] = moved.get(entry[0].fit_key, 0) + sign * _gpus(entry) / total
    return sum(map(abs, moved.values())) / 2
