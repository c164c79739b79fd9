"""Whole cards of any vendor, and the partitions that vendors other than NVIDIA advertise as cards."""

from streams.kube.gpu.reading import NodeReader
from streams.settings.gpus import GpuSettings

NVIDIA_GPU = "nvidia.com/gpu"
ALIBABA_GPU = "aliyun.com/gpu"
_AMD_GPU = "amd.com/gpu"
AMD_PARTITION_LABEL = "amd.com/compute-memory-partition"
_AMD_PARTITIONS = {
    f"amd.com/{compute}_nps{memory}": units
    for compute, units in (("spx", 1), ("dpx", 2), ("tpx", 3), ("qpx", 4), ("cpx", 8))
    for memory in (1, 2, 4, 8)
}


class WholeCards:
    def __init__(self, settings: GpuSettings) -> None:
        always = (NVIDIA_GPU, f"{NVIDIA_GPU}.shared", ALIBABA_GPU)
        self.units_per_card = {
            **dict.fromkeys((*always, *settings.resources), 1),
            **_AMD_PARTITIONS,
            **settings.units_per_card,
        }
        """Every resource that counts cards, in order of precedence."""

    def units_on(self, node: NodeReader, resource: str) -> int:
        usual = self.units_per_card.get(resource, 1)
        if resource == _AMD_GPU:
            return self.units_per_card.get(f"amd.com/{node.labels.get(AMD_PARTITION_LABEL)}", usual)
        return usual
