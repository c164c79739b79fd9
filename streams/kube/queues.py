"""Defines the queues from the configuration, Queue objects and Volcano's hierarchy annotations."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from streams.kube.requests import read_amounts
from streams.kubetypes.meta import Quantities
from streams.kubetypes.policy import Queue
from streams.model import QueueInfo
from streams.model.job import DEFAULT_QUEUE
from streams.model.queue import ROOT_QUEUE
from streams.model.resource import CARD, GPUS
from streams.settings.scheduling import SchedulingSettings

HIERARCHY = "volcano.sh/hierarchy"
HIERARCHY_WEIGHTS = "volcano.sh/hierarchy-weights"
_MOST_LEVELS = 16
_WEIGHT = re.compile(r"([1-9][0-9]{0,8})(\.0*)?")


@dataclass(frozen=True, slots=True)
class _Position:
    """Where the annotations put a queue: the levels below the root, its own last, and the weight of each."""

    levels: tuple[str, ...]
    weights: tuple[int, ...]


class QueueDefinitions:
    """Keeps `queues` in step with the Queue objects. An object overrides only what it sets."""

    def __init__(self, settings: SchedulingSettings, queues: dict[str, QueueInfo]) -> None:
        self._queues = queues
        self._configured = _configured_queues(settings)
        self._positioned: dict[str, tuple[QueueInfo, _Position]] = {}
        self._implied: set[str] = set()
        queues.update({DEFAULT_QUEUE: QueueInfo(DEFAULT_QUEUE)} | self._configured)

    def put(self, kind: str, found: Queue) -> None:
        """Raises InvalidInputError, before changing anything, if the object cannot be read."""
        name = found.metadata.name
        configured = self._configured.get(name)
        queue, position = _merge(configured or QueueInfo(name), kind, found), None
        try:
            position = _read_position(found)
        except ValueError as error:
            queue = replace(queue, problem=str(error))
        self._queues[name] = self._with_overrides(queue)
        was_positioned = self._positioned.pop(name, None)
        if position:
            self._positioned[name] = (queue, position)
        if position or was_positioned:
            self._build_hierarchy()

    def delete(self, name: str) -> None:
        if name in self._configured or name == DEFAULT_QUEUE:
            self._queues[name] = self._configured.get(name) or QueueInfo(name)
        else:
            self._queues.pop(name, None)
        if self._positioned.pop(name, None):
            self._build_hierarchy()

    def _build_hierarchy(self) -> None:
        """Give the annotated queues their parents. A level that no queue stands for is named by its path."""
        for name in self._implied:
            del self._queues[name]
        self._implied = set()
        in_order = [self._positioned[name] for name in sorted(self._positioned)]
        owners = {position.levels: queue.name for queue, position in reversed(in_order)}
        for queue, position in in_order:
            parent, problem = "", queue.problem
            for depth, weight in enumerate(position.weights[:-1], 1):
                path = "/".join((ROOT_QUEUE, *position.levels[:depth]))
                name = owners.get(position.levels[:depth], path)
                if name not in self._queues:
                    self._implied.add(name)
                    self._queues[name] = QueueInfo(name, weight, parent)
                elif name in self._implied and (other := self._queues[name].weight) != weight:
                    problem = (
                        f"{HIERARCHY_WEIGHTS} gives {path} the weight {weight}, and another queue's {other}"
                    )
                parent = name
            placed = replace(
                queue, parent=parent or queue.parent, weight=position.weights[-1], problem=problem
            )
            self._queues[queue.name] = self._with_overrides(placed)

    def _with_overrides(self, queue: QueueInfo) -> QueueInfo:
        """Note which of the configuration's values a Queue object has changed."""
        configured = self._configured.get(queue.name)
        if configured is None:
            return queue
        unset = QueueInfo(queue.name)
        changed = [
            field
            for field in ("weight", "parent", "priority", "reclaimable", "open")
            if getattr(configured, field) not in (getattr(queue, field), getattr(unset, field))
        ]
        changed += [
            f"{field}.{resource}"
            for field in ("guarantee", "deserved", "capability")
            for resource, amount in getattr(configured, field).items()
            if getattr(queue, field).get(resource) != amount
        ]
        return replace(queue, overrides=tuple("closed" if each == "open" else each for each in changed))


def _configured_queues(settings: SchedulingSettings) -> dict[str, QueueInfo]:
    return {
        queue.name: QueueInfo(
            queue.name,
            queue.weight,
            "" if queue.parent == ROOT_QUEUE else queue.parent,
            queue.priority,
            read_amounts(queue.guarantee),
            read_amounts(queue.deserved),
            read_amounts(queue.capability),
            queue.reclaimable,
            not queue.closed,
            movable=queue.movable,
            borrow_limit=read_amounts(queue.borrowable),
            gpus_per_user=None if queue.per_user.gpus is None else round(queue.per_user.gpus * CARD),
            jobs_per_user=queue.per_user.jobs,
            priority_classes=queue.priority_classes,
            max_time=queue.max_time.ms if queue.max_time else None,
        )
        for queue in settings.queues
    }


def _merge(configured: QueueInfo, kind: str, found: Queue) -> QueueInfo:
    spec, affinity = found.spec, found.spec.affinity
    rules = (affinity.node_group_affinity, affinity.node_group_anti_affinity) if affinity else ()
    confined = any(rule and rule.required for rule in rules)
    object_open = (spec.state or found.status.state) not in ("Closing", "Closed")
    # The Queue `default` is made for Volcano's controller with the weight 1, which nobody has chosen.
    weight = None if (configured.name, spec.weight) == (DEFAULT_QUEUE, 1) else spec.weight
    return replace(
        configured,
        weight=configured.weight if weight is None else max(1, weight),
        # Volcano fills in `root`, so it cannot be told from naming no parent.
        parent=configured.parent if spec.parent in ("", ROOT_QUEUE) else spec.parent,
        priority=configured.priority if spec.priority is None else spec.priority,
        guarantee=_merge_amounts(configured.guarantee, spec.guarantee.resource),
        deserved=_merge_amounts(configured.deserved, spec.deserved),
        capability=_merge_amounts(configured.capability, spec.capability),
        reclaimable=configured.reclaimable if spec.reclaimable is None else spec.reclaimable,
        open=object_open and (configured.open or bool(spec.state)),
        kind=kind,
        problem="a required node group affinity is not supported" if confined else "",
        object_open=object_open,
    )


def _merge_amounts(configured: Mapping[str, int], quantities: Quantities) -> dict[str, int]:
    """Override resource by resource. `gpus` and a vendor's `…/gpu` are two spellings of one resource."""
    amounts = read_amounts(quantities)
    if any(map(_counts_gpus, amounts)):
        configured = {name: amount for name, amount in configured.items() if not _counts_gpus(name)}
    return {**configured, **amounts}


def _counts_gpus(resource: str) -> bool:
    return resource == GPUS or resource.endswith("/gpu")


def _read_position(found: Queue) -> _Position | None:
    """Raises ValueError, saying why, if the annotations cannot be followed."""
    annotations = found.metadata.annotations
    path, text = (annotations.get(key, "").strip() for key in (HIERARCHY, HIERARCHY_WEIGHTS))
    if found.metadata.name == ROOT_QUEUE or not (path or text):
        return None
    levels, weights = ([part.strip() for part in each.split("/")] for each in (path, text))
    if len(levels) != len(weights) or not all(levels + weights):
        raise ValueError(f"{HIERARCHY} and {HIERARCHY_WEIGHTS} must give one weight for each level")
    if levels[0] == ROOT_QUEUE:
        levels, weights = levels[1:], weights[1:]
    if not 0 < len(levels) <= _MOST_LEVELS:
        raise ValueError(f"{HIERARCHY} must have 1 to {_MOST_LEVELS} levels below the root")
    numbers = [int(match[1]) for each in weights if (match := _WEIGHT.fullmatch(each))]
    if len(numbers) != len(weights):
        raise ValueError(f"{HIERARCHY_WEIGHTS} must be whole numbers above 0")
    if len(levels) > 1 and found.spec.parent not in ("", ROOT_QUEUE):
        raise ValueError(f"both `parent` and {HIERARCHY} give it a parent")
    return _Position(tuple(levels), tuple(numbers))
