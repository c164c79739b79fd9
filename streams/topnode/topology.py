"""Nodes that publish how their cards are linked."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from streams.kube.gpu.dialects.topology import DIALECT
from streams.topnode import text
from streams.topnode.cards import Device
from streams.topnode.gpu_node import GpuNode, device_status
from streams.topnode.node import Node
from streams.warehouse.queries.nodes import StoredPod


def is_gpu_topology_node(node: Node) -> bool:
    return node.inventory.dialect == DIALECT


class TopologyNode(GpuNode):
    type = "GPUTopology"
    mode = "topology"
    description = "Pods ask this node for whole GPUs, which are chosen by how well they are linked."

    def to_node_info(self) -> dict[str, Any]:
        links = {"linkMatrix": self.inventory.link_matrix, "bandwidthMatrix": self.inventory.bandwidth_matrix}
        return super().to_node_info() | {"gpuTopology": links}

    def _instance_info(self, pod: StoredPod) -> dict[str, Any]:
        return super()._instance_info(pod) | {"visibleGPUs": pod.use.visible}

    def _device_info(self, device: Device) -> dict[str, Any]:
        return super()._device_info(device) | {"status": device_status(device)}

    def _device_cells(self, device: Device) -> dict[str, str]:
        return {"INDEX": f"GPU{device.id}"} | super()._device_cells(device)

    def _matrices(self) -> list[str]:
        bandwidths = [[text.count(value) for value in row] for row in self.inventory.bandwidth_matrix]
        return [
            *_matrix("LinkTypeMatrix", self.inventory.link_matrix),
            *_matrix("BandwidthMatrix", bandwidths),
        ]


def _matrix(title: str, rows: Sequence[Sequence[str]]) -> list[str]:
    names = [f"GPU{index}" for index in range(max(map(len, rows), default=0))]
    filled = ([cell for cell, _ in zip_longest(row, names, fillvalue="N/A")] for row in rows)
    return text.section(title, ["", *names], ([f"GPU{index}", *row] for index, row in enumerate(filled)))
