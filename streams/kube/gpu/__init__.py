"""GPU dialects: the ways in which clusters advertise and request GPUs."""

from streams.kube.gpu.catalog import GPU_ANNOTATION_PREFIXES, GpuCatalog
from streams.kube.gpu.reading import DEVICES_ANNOTATION

__all__ = ["DEVICES_ANNOTATION", "GPU_ANNOTATION_PREFIXES", "GpuCatalog"]
