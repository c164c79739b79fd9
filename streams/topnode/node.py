"""A node at one moment. The base class stands for a node without GPUs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from streams.gpu_metrics import GpuMetric
from streams.kube.gpu.details import NodeDetails
from streams.kubetypes.node import Node as NodeObject
from streams.terminal import printable
from streams.topnode import text
from streams.warehouse.queries.nodes import StoredNode, StoredPod

_ROLE_PREFIX = "node-role.kubernetes.io/"
_ROLE = "kubernetes.io/role"
ROLE_LABELS = (_ROLE_PREFIX, _ROLE)


@dataclass
class Node:
    type: ClassVar[str] = "Normal"
    mode: ClassVar[str] = "none"
    description: ClassVar[str] = "This node has no GPUs."

    stored: StoredNode
    object: NodeObject
    inventory: NodeDetails
    pods: Sequence[StoredPod]
    """Those that hold room on it: bound and not finished, the terminating ones included."""
    metrics: Sequence[GpuMetric] = ()
    """Set it from `get_node_gpu_metrics`, and the views show them."""

    @property
    def name(self) -> str:
        return self.stored.node

    @property
    def cluster(self) -> str:
        return self.stored.cluster

    @property
    def pool(self) -> str:
        return self.stored.pool

    @property
    def model(self) -> str:
        return self.stored.model

    @property
    def ip(self) -> str:
        return next((each.address for each in self.object.status.addresses), "N/A")

    @property
    def role(self) -> str:
        labels = self.object.metadata.labels
        roles = {key.removeprefix(_ROLE_PREFIX) for key in labels if key.startswith(_ROLE_PREFIX)}
        return ",".join(sorted((roles | {labels.get(_ROLE, "")}) - {""}))

    @property
    def status(self) -> str:
        ready = next((each for each in self.object.status.conditions if each.type == "Ready"), None)
        state = "Unknown" if ready is None else "Ready" if ready.status == "True" else "NotReady"
        return f"{state},SchedulingDisabled" if self.object.spec.unschedulable else state

    @cached_property
    def instances(self) -> list[StoredPod]:
        """The pods that have, or asked for, GPUs."""
        return [pod for pod in self.pods if pod.gpus or pod.use.dialect or pod.use.warnings]

    @property
    def total_gpus(self) -> float:
        return text.tidy(self.stored.gpus)

    @property
    def unhealthy_gpus(self) -> float:
        return text.tidy(self.stored.unhealthy_gpus)

    @property
    def allocated_gpus(self) -> float:
        return 0

    @property
    def available_gpus(self) -> float:
        """The GPUs that are free and healthy, if the node is ready and schedulable."""
        return 0

    @property
    def warnings(self) -> list[str]:
        of_pods = (f"pod {pod.full_name}: {each}" for pod in self.instances for each in pod.use.warnings)
        return [*self.inventory.warnings, *of_pods]

    def all_devices_are_healthy(self) -> bool:
        return not self.unhealthy_gpus

    def to_node_info(self) -> dict[str, Any]:
        """The node in `top node -o json`."""
        return {
            "name": self.name,
            "description": self.description,
            "ip": self.ip,
            "status": self.status,
            "role": self.role,
            "type": self.type,
            "cluster": self.cluster,
            "pool": self.pool,
            "availableGPUs": self.available_gpus,
            "warnings": self.warnings,
        }

    def wide_format(self) -> str:
        """The node in `top node -d`."""
        lines = [*text.fields(self._heading()), *self._sections()]
        if warnings := self.warnings:
            lines += ["Warnings:", *(f"  {printable(warning)}" for warning in warnings)]
        return "\n".join(lines)

    def _heading(self) -> dict[str, str]:
        return {
            "Name": self.name,
            "Status": self.status,
            "Role": self.role or "<none>",
            "Type": self.type,
            "Address": self.ip,
            "Description": self.description,
            "Cluster": self.cluster,
            "Pool": self.pool,
        }

    def _sections(self) -> list[str]:
        return []
