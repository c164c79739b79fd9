"""Turns the series of NVIDIA's DCGM exporter, or of Arena's, into one reading for each device."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from streams.gpu_metrics.prometheus import Prometheus, Series
from streams.kube.gpu.details import MIB

# For each series: what it measures, and the factor to percent or bytes.
_MEASURES = {
    "DCGM_FI_DEV_GPU_UTIL": ("busy", 1),
    "DCGM_FI_PROF_GR_ENGINE_ACTIVE": ("active", 100),
    "DCGM_FI_DEV_FB_USED": ("used", MIB),
    "DCGM_FI_DEV_FB_FREE": ("free", MIB),
    "DCGM_FI_DEV_FB_RESERVED": ("reserved", MIB),
    "nvidia_gpu_duty_cycle": ("busy", 1),
    "nvidia_gpu_memory_used_bytes": ("used", 1),
    "nvidia_gpu_memory_total_bytes": ("total", 1),
}
# Prometheus renames the exporter's labels to `exported_*` when it adds the exporter's own pod.
_POD_LABELS = (
    ("exported_namespace", "exported_pod"),
    ("namespace_name", "pod_name"),
    ("pod_namespace", "pod_name"),
    ("namespace", "pod"),
)
# DCGM reports a missing value as a number near the largest integer.
_MAX_PERCENT = {"busy": 100, "active": 100}
_MAX_BYTES = 2**44


@dataclass(frozen=True, slots=True)
class GpuMetric:
    """The readings of one card, or of one MIG instance."""

    id: str
    instance: str
    uuid: str
    duty_cycle: float | None
    """Percent."""
    used_memory: int | None
    """Bytes."""
    total_memory: int | None
    pod_names: tuple[str, ...]
    """`namespace/name`, as the exporter has them. An unallocated card may name the exporter's own pod."""


def read_gpu_metrics(
    prometheus: Prometheus, cluster: str, at: int | None = None
) -> dict[str, list[GpuMetric]]:
    """Read each device's utilization and memory, by node name and in device order."""
    settings = prometheus.settings
    selector = f"{{{settings.cluster_label}={json.dumps(cluster)}}}" if settings.cluster_label else ""
    # One query for each name: Google's managed Prometheus refuses a pattern, and `or` would merge the series.
    found = [series for name in _MEASURES for series in prometheus.query(name + selector, at)]
    devices: dict[tuple[str, str, str], list[Series]] = defaultdict(list)
    for series in found:
        node, index = (
            _first(series.metric, settings.node_labels),
            _first(series.metric, ("gpu", "minor_number")),
        )
        if node and index and series.metric.get("__name__") in _MEASURES:
            devices[node, index, series.metric.get("GPU_I_ID", "")].append(series)
    by_node: dict[str, list[GpuMetric]] = {}
    for node, index, instance in sorted(devices, key=lambda key: (key[0], key[1].zfill(4), key[2].zfill(4))):
        by_node.setdefault(node, []).append(_reading(index, instance, devices[node, index, instance]))
    return by_node


def _first(labels: Mapping[str, str], names: Iterable[str]) -> str:
    return next((labels[name] for name in names if labels.get(name)), "")


def _pod_name(labels: Mapping[str, str]) -> str:
    return next(
        (f"{labels[space]}/{labels[pod]}" for space, pod in _POD_LABELS if {space, pod} <= labels.keys()), ""
    )


def _reading(index: str, instance: str, found: Sequence[Series]) -> GpuMetric:
    # A card's series is repeated for each pod on it, and for each job that scrapes it.
    values: dict[str, float] = {}
    used_by_container: dict[tuple[str, str], float] = {}
    for series in found:
        labels = series.metric
        measure, factor = _MEASURES[labels["__name__"]]
        value = _number(series.value[1]) * factor
        if not 0 <= value <= _MAX_PERCENT.get(measure, _MAX_BYTES):
            continue
        if measure == "used" and labels.get("allocate_mode") == "share":
            used_by_container[_pod_name(labels), labels.get("container_name", "")] = value
        else:
            values[measure] = max(value, values.get(measure, 0))
    if used_by_container:
        values["used"] = max(sum(used_by_container.values()), values.get("used", 0))
    if "total" not in values and {"used", "free"} <= values.keys():
        values["total"] = values["used"] + values["free"] + values.get("reserved", 0)
    return GpuMetric(
        index,
        instance,
        _first(found[0].metric, ("UUID", "uuid")),
        # MIG instances report only `active`.
        values.get("busy", values.get("active")),
        round(values["used"]) if "used" in values else None,
        round(values["total"]) if "total" in values else None,
        tuple(sorted({_pod_name(series.metric) for series in found} - {""})),
    )


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
