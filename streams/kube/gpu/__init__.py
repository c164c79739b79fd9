"""GPU dialects: the ways in which clusters advertise and request GPUs."""

from streams.kube.gpu.catalog import GPU_ANNOTATION_PREFIXES, GpuCatalog

__all__ = ["GPU_ANNOTATION_PREFIXES", "GpuCatalog"]
