"""Nodes whose cards are shared by memory and by cores."""

from typing import Any

from streams.kube.gpu.catalog import SHARING_DIALECTS
from streams.kube.gpu.details import GIB
from streams.kube.gpu.dialects import gpushare
from streams.topnode import text
from streams.topnode.cards import Device
from streams.topnode.gpu_node import GpuNode
from streams.topnode.node import Node
from streams.warehouse.queries.nodes import StoredPod


def is_gpu_share_node(node: Node) -> bool:
    return node.inventory.dialect in SHARING_DIALECTS


class ShareNode(GpuNode):
    type = "GPUShare"
    mode = "share"
    description = "Pods ask this node for GPU memory, and several can share a card."

    @property
    def allocated_gpus(self) -> float:
        # Arena shows Alibaba's gpushare to one decimal.
        is_alibaba = self.inventory.dialect == gpushare.ALIBABA.dialect
        return text.rounded(self._held, 1) if is_alibaba else super().allocated_gpus

    @property
    def cores_resource(self) -> str:
        return SHARING_DIALECTS[self.inventory.dialect].cores

    @property
    def total_memory(self) -> int:
        """The memory of all cards, in bytes."""
        return sum(card.memory for card in self.inventory.cards)

    @property
    def allocated_memory(self) -> int:
        return sum(map(self._memory_of, self.instances))

    @property
    def total_cores(self) -> int:
        return sum(card.cores for card in self.inventory.cards)

    @property
    def allocated_cores(self) -> int:
        return sum(pod.use.cores for pod in self.instances)

    def _memory_of(self, pod: StoredPod) -> int:
        """The pod's GPU memory in bytes. A pod that asks for whole cards has all of their memory."""
        return pod.use.memory or round(pod.gpus * self.total_memory / (self.total_gpus or 1))

    def _memory_by_card(self, pod: StoredPod) -> dict[str, float]:
        """The pod's GPU memory on each card, in GiB."""
        whole = self.total_memory / (self.total_gpus or 1)
        return {
            i: text.rounded((held.memory or held.share * whole) / GIB, 3) for i, held in pod.use.cards.items()
        }

    def to_node_info(self) -> dict[str, Any]:
        amounts = self.total_memory, self.allocated_memory, self.total_cores, self.allocated_cores
        return super().to_node_info() | _amounts_info(*amounts)

    def _instance_info(self, pod: StoredPod) -> dict[str, Any]:
        return super()._instance_info(pod) | {
            "requestGPUMemory": text.rounded(self._memory_of(pod) / GIB, 3),
            "requestGPUCore": pod.use.cores,
            "gpuMemoryAllocation": self._memory_by_card(pod),
            "gpuCoreAllocation": _cores_by_card(pod),
        }

    def _device_info(self, device: Device) -> dict[str, Any]:
        memory, cores = _allocated_on(device)
        return super()._device_info(device) | _amounts_info(
            device.card.memory, memory, device.card.cores, cores
        )

    def _instance_cells(self, pod: StoredPod) -> dict[str, str]:
        memory = ",".join(f"gpu{index}({size:.1f}GiB)" for index, size in self._memory_by_card(pod).items())
        cells = {
            "GPU_MEM(Requested)": text.gibibytes(self._memory_of(pod)),
            "GPU_MEM(Allocated)": memory or "N/A",
        }
        if self.total_cores:
            cores = ",".join(f"gpu{index}({cores})" for index, cores in _cores_by_card(pod).items())
            cells |= {"GPU_CORE(Requested)": str(pod.use.cores), "GPU_CORE(Allocated)": cores or "N/A"}
        return cells | {"STATUS": pod.status, "USER": pod.user}

    def _device_cells(self, device: Device) -> dict[str, str]:
        card = device.card
        memory, cores = _allocated_on(device)
        cells = {
            "MEMORY(Total)": f"{text.rounded(card.memory / GIB, 1)} GiB",
            "MEMORY(Allocated)": f"{text.rounded(memory / GIB, 1)} GiB({text.percent(memory, card.memory)})",
        }
        if self.total_cores:
            cells |= {
                "CORE(Total)": str(card.cores),
                "CORE(Allocated)": f"{cores}({text.percent(cores, card.cores)})",
            }
        if not all(each.healthy for each in self.inventory.cards):
            cells["HEALTHY"] = str(card.healthy).lower()
        return cells

    def _totals(self) -> dict[str, str]:
        totals = super()._totals() | {
            "Total GPU Memory": text.gibibytes(self.total_memory),
            "Allocated GPU Memory": text.gibibytes(self.allocated_memory),
        }
        if self.total_cores:
            totals |= {
                "Total GPU Core": str(self.total_cores),
                "Allocated GPU Core": str(self.allocated_cores),
            }
        return totals


def _cores_by_card(pod: StoredPod) -> dict[str, int]:
    return {index: held.cores for index, held in pod.use.cards.items() if held.cores}


def _allocated_on(device: Device) -> tuple[int, int]:
    """The bytes and cores allocated on a card."""
    cores = sum(_cores_by_card(holder.pod).get(device.id, 0) for holder in device.holders)
    return round(sum(holder.share for holder in device.holders) * device.card.memory), cores


def _amounts_info(memory: int, allocated_memory: int, cores: int, allocated_cores: int) -> dict[str, int]:
    return {
        "totalGPUMemory": memory,
        "allocatedGPUMemory": allocated_memory,
        "totalGPUCore": cores,
        "allocatedGPUCore": allocated_cores,
    }
