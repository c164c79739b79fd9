"""How busy GPUs are: read from Prometheus, and sampled into the history."""

from streams.gpu_metrics.prometheus import Prometheus
from streams.gpu_metrics.readings import GpuMetric, read_gpu_metrics
from streams.gpu_metrics.sampler import Sampler

__all__ = ["GpuMetric", "Prometheus", "Sampler", "read_gpu_metrics"]
