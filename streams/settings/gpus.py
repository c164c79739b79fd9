"""Which resources are GPUs."""

from typing import Annotated

import msgspec

from streams.settings.section import Section


class HamiResources(Section, frozen=True):
    """The names under which HAMi was installed."""

    count: str = "nvidia.com/gpu"
    memory: str = "nvidia.com/gpumem"
    percentage: str = "nvidia.com/gpumem-percentage"
    cores: str = "nvidia.com/gpucores"


class GpuSettings(Section, frozen=True):
    resources: tuple[str, ...] = (
        "amd.com/gpu",
        "gpu.intel.com/i915",
        "gpu.intel.com/xe",
        "habana.ai/gaudi",
        "google.com/tpu",
        "aws.amazon.com/neuron",
        "huawei.com/Ascend310",
        "huawei.com/Ascend310P",
        "huawei.com/Ascend910",
        "huawei.com/Ascend910A",
        "huawei.com/Ascend910B2",
        "huawei.com/Ascend910B3",
        "huawei.com/Ascend910B4",
        "huawei.com/Ascend910C",
    )
    """Resources of which a unit is a card. NVIDIA's and Alibaba's are always known."""
    units_per_card: dict[str, Annotated[int, msgspec.Meta(ge=1, le=10_000)]] = {}
    """Resources of which one card advertises several units, where no node label says so."""
    mig_slices: dict[str, Annotated[int, msgspec.Meta(ge=1, le=8)]] = {}
    """The compute slices of a card, by a part of its model's name. It outranks the built-in table."""
    hami_resources: HamiResources = HamiResources()
    drivers: tuple[str, ...] = ("gpu.nvidia.com", "gpu.amd.com", "gpu.intel.com")
    """The DRA drivers whose devices are GPUs."""
    model_labels: tuple[str, ...] = (
        "nvidia.com/gpu.product",
        "amd.com/gpu.product-name",
        "gpu.intel.com/product",
        "cloud.google.com/gke-accelerator",
        "cloud.google.com/gke-tpu-accelerator",
        "k8s.amazonaws.com/accelerator",
        "eks.amazonaws.com/instance-gpu-name",
        "aliyun.accelerator/nvidia_name",
        "alibabacloud.com/gpu-card-model",
        "karpenter.k8s.aws/instance-gpu-name",
        "karpenter.azure.com/sku-gpu-name",
    )
    """Node labels that name the GPU model; the first one present counts."""
    reservation_namespaces: tuple[str, ...] = ("kai-resource-reservation", "runai-reservation")
    """Where KAI keeps the pods that reserve shared cards. These are never billed."""
