"""Reads a pod's Shape: the spec and request that it shares with the other pods of its template."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from weakref import WeakValueDictionary

import msgspec

from streams.errors import InvalidInputError
from streams.kube.gpu import DEVICES_ANNOTATION, GPU_ANNOTATION_PREFIXES, GpuCatalog
from streams.kube.limits import OVER_LIMIT, exceeded_limit, without_rules
from streams.kube.newer_fields import required_node_features, unknown_requirement
from streams.kube.requests import effective_request
from streams.kubetypes.meta import Metadata
from streams.kubetypes.pod import Pod, PodStatus
from streams.model.resource import Resource, is_physical
from streams.model.task import Shape
from streams.settings.section import parse_duration
from streams.timestamps import DAY, SECOND

TIME_LIMIT = "slotstream/time-limit"
GPU_MODEL = "slotstream/gpu-model"
CHECKPOINT_EVERY = "slotstream/checkpoint-every"
_MOVABLE = "slotstream/movable"
_PREEMPTABLE = "volcano.sh/preemptable"
_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_TASK_PRIORITY = "volcano.sh/task-priority"
_SHAPE_ANNOTATIONS = (
    OVER_LIMIT,
    TIME_LIMIT,
    CHECKPOINT_EVERY,
    _MOVABLE,
    GPU_MODEL,
    _PREEMPTABLE,
    _DO_NOT_DISRUPT,
    _TASK_PRIORITY,
    *GPU_ANNOTATION_PREFIXES,
)
_TRUE = frozenset(("1", "t", "T", "true", "True", "TRUE"))
_KEPT_UNUSED = 500
_MOST_MODELS = 32
_ENDLESS = 3650 * DAY

_encode = msgspec.json.Encoder().encode


class Shapes:
    """A cache of shapes, so that each template is read once."""

    def __init__(self, gpus: GpuCatalog) -> None:
        self._gpus = gpus
        # A shape takes kilobytes, so only the newest outlive their pods.
        self._known: WeakValueDictionary[bytes, Shape] = WeakValueDictionary()
        self._newest: deque[Shape] = deque(maxlen=_KEPT_UNUSED)
        self._unresized: dict[tuple[Shape, bytes], bool] = {}

    def of(self, pod: Pod) -> Shape:
        key = _key(pod)
        shape = self._known.get(key)
        if shape is None:
            shape = self._known[key] = self._read(pod)
            self._newest.append(shape)
        return shape

    def is_unresized(self, shape: Shape, status: PodStatus, read_pod: Callable[[], Pod]) -> bool:
        """Whether a pod of that shape, of which only the status is new, still has the same request."""
        key = (shape, _encode(_sizes(status)))
        answer = self._unresized.get(key)
        if answer is None:
            if len(self._unresized) > _KEPT_UNUSED:
                self._unresized.clear()
            answer = self._unresized[key] = self.of(read_pod()).fit_key == shape.fit_key
        return answer

    def _read(self, pod: Pod) -> Shape:
        spec, annotations = msgspec.structs.replace(pod.spec, node_name=""), pod.metadata.annotations
        excess = annotations.get(OVER_LIMIT) or exceeded_limit(spec)
        if excess:
            spec = without_rules(spec)
        amounts = effective_request(spec, pod.status)
        gpu = self._gpus.request(pod, amounts)
        if self._gpus.binds_every_dialect:
            gpu = replace(gpu, bindable=True)
        fitted = {
            name: amount
            for name, amount in amounts.items()
            if name not in gpu.unadvertised and not is_physical(name)
        }
        node_affinity = spec.affinity.node_affinity if spec.affinity else None
        features = required_node_features(spec)
        named = annotations.get(GPU_MODEL, "").split(",", _MOST_MODELS)
        models = tuple(filter(None, map(str.strip, named)))
        shape = Shape(
            spec,
            Resource.of(fitted),
            gpu,
            node_rules=_encode((spec.node_selector, node_affinity, spec.tolerations, features, models)),
            preemptable=is_preemptable(pod.metadata),
            movable=annotations[_MOVABLE] in _TRUE if _MOVABLE in annotations else None,
            priority=_task_priority(pod),
            problem=excess or gpu.problem or unknown_requirement(spec),
            node_features=features,
            gpu_models=models,
        )
        shape.fit_key = _encode((sorted(fitted.items()), gpu.dialect, gpu.raw)) + shape.node_rules
        limits = [spec.active_deadline_seconds * SECOND] if spec.active_deadline_seconds else []
        limits.append(_duration(annotations, TIME_LIMIT, shape))
        shape.checkpoint_every = _duration(annotations, CHECKPOINT_EVERY, shape) or None
        shape.time_limit = min((each for each in limits if 0 < each < _ENDLESS), default=None)
        return shape


def _duration(annotations: dict[str, str], key: str, shape: Shape) -> int:
    """Return 0 if the annotation is missing, or if it cannot be read, which becomes the shape's problem."""
    text = annotations.get(key, "0").strip()
    try:
        return parse_duration(f"{text}s" if text.isdecimal() else text)
    except InvalidInputError as error:
        shape.problem = f"{key}: {error}"
        return 0


def is_preemptable(metadata: Metadata) -> bool:
    annotations = metadata.annotations
    preemptable = annotations.get(_PREEMPTABLE, metadata.labels.get(_PREEMPTABLE, "true"))
    return preemptable in _TRUE and annotations.get(_DO_NOT_DISRUPT, "false") == "false"


def _key(pod: Pod) -> bytes:
    spec, metadata = pod.spec, pod.metadata
    extras = _sizes(pod.status)
    extras.append(metadata.labels.get(_PREEMPTABLE))
    for item in metadata.annotations.items():
        # The cards that a pod was given are no part of what it asks for.
        if item[0].startswith(_SHAPE_ANNOTATIONS) and item[0] != DEVICES_ANNOTATION:
            extras.append(item)
    node_name, spec.node_name = spec.node_name, ""
    key = _encode((spec, extras))
    spec.node_name = node_name
    return key


def _sizes(status: PodStatus) -> list[object]:
    """Return the parts of a status that affect the effective request."""
    sizes: list[object] = []
    for each in status.container_statuses + status.init_container_statuses:
        if each.resources is not None:
            sizes.append((each.name, each.resources.requests, each.allocated_resources))
    if status.resources is not None:
        sizes.append((status.resources.requests, status.allocated_resources))
    for condition in status.conditions:
        if condition.reason == "Infeasible":
            sizes.append(condition.type)
    return sizes


def _task_priority(pod: Pod) -> int:
    try:
        return int(pod.metadata.annotations[_TASK_PRIORITY])
    except (KeyError, ValueError):
        return 1 if pod.spec.priority is None else pod.spec.priority
