"""Time-slicing and MPS: a device is advertised several times over, and a unit is one of those replicas."""

from typing import NamedTuple

from streams.kube.gpu.reading import NodeReader

SHARED_SUFFIX = ".shared"
_GKE_STRATEGY = "cloud.google.com/gke-gpu-sharing-strategy"
_GKE_REPLICAS = "cloud.google.com/gke-max-shared-clients-per-gpu"
_MAX_REPLICAS = 10_000


class Sharing(NamedTuple):
    dialect: str
    replicas: int
    single_units: bool
    """A container that asks for two units is refused, after it has been bound."""


def read_sharing(node: NodeReader, resource: str) -> Sharing | None:
    """How an NVIDIA resource is shared, if it is."""
    base = resource.removesuffix(SHARED_SUFFIX)
    renamed = resource != base
    if not renamed and node.capacity(base + SHARED_SUFFIX):
        return None
    on_gke = node.labels.get(_GKE_STRATEGY)
    strategy = on_gke or node.labels.get("nvidia.com/gpu.sharing-strategy")
    if strategy == "none" and not renamed:
        return None
    replicas = node.number(_GKE_REPLICAS) if on_gke else node.number(f"{base}.replicas")
    if not replicas and (renamed or (strategy and base == "nvidia.com/gpu")):
        devices = node.number(f"{base}.count")
        replicas = node.capacity(resource) // devices if devices else 0
        if not devices and node.capacity(resource):
            node.warn(f"{resource} is shared, but no {base}.replicas label says how often")
    if replicas <= 1:
        return None
    mps = strategy == "mps"
    return Sharing("mps" if mps else "time-slicing", min(replicas, _MAX_REPLICAS), mps or bool(on_gke))
