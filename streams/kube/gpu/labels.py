"""What a node's labels claim about its NVIDIA cards: GPU Feature Discovery's, and the clouds'."""

from typing import NamedTuple

from streams.kube.gpu.reading import NodeReader

NVIDIA = "nvidia.com/"
PRODUCT, COUNT = "nvidia.com/gpu.product", "nvidia.com/gpu.count"
SHARED_SUFFIX = ".shared"
CLOUD_COUNTS = (
    "karpenter.k8s.aws/instance-gpu-count",
    "eks.amazonaws.com/instance-gpu-count",
    "karpenter.azure.com/sku-gpu-count",
    "cloud.google.com/gke-accelerator-count",
    "aliyun.accelerator/nvidia_count",
)
SLICE_COUNT = "cards in ResourceSlices"
"""Not a valid label. The count of DRA's cards is kept under this key, to be weighed like one."""
GKE_PARTITION = "cloud.google.com/gke-gpu-partition-size"
_GKE_STRATEGY = "cloud.google.com/gke-gpu-sharing-strategy"
_GKE_REPLICAS = "cloud.google.com/gke-max-shared-clients-per-gpu"
CLOUD_LABELS = (*CLOUD_COUNTS, GKE_PARTITION, _GKE_STRATEGY, _GKE_REPLICAS)
_MAX_REPLICAS = 10_000


class Sharing(NamedTuple):
    """What the labels say of time-slicing or MPS for one resource."""

    source: str
    replicas: int
    """0 if no label gives a number."""
    shared: bool
    mps: bool
    single_units: bool
    """A container that asks for two units is refused, after it has been bound."""


def read_sharing(node: NodeReader, resource: str) -> Sharing:
    base = resource.removesuffix(SHARED_SUFFIX)
    on_gke = node.labels.get(_GKE_STRATEGY)
    strategy = on_gke or node.labels.get(f"{base}.sharing-strategy", "")
    source = _GKE_REPLICAS if on_gke else f"{base}.replicas"
    replicas = min(node.number(source), _MAX_REPLICAS)
    marked = strategy not in ("", "none") or node.labels.get(f"{base}.product", "").endswith("-SHARED")
    if strategy == "none" and not marked and resource == base:
        replicas = 1
    mps = strategy == "mps"
    return Sharing(source, replicas, replicas > 1 or (marked and not replicas), mps, mps or bool(on_gke))


def other_counts(node: NodeReader) -> dict[str, int]:
    """The numbers of cards that sources other than GPU Feature Discovery give, by source."""
    return {key: count for key in (*CLOUD_COUNTS, SLICE_COUNT) if (count := node.number(key))}
