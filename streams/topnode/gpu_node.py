"""What the three classes of GPU node have in common."""

import math
from collections import Counter
from functools import cached_property
from typing import Any

from streams.gpu_metrics import GpuMetric
from streams.topnode import text
from streams.topnode.cards import Device, Holder, known_cards, lay_out
from streams.topnode.node import Node
from streams.warehouse.queries.nodes import StoredPod


class GpuNode(Node):
    @property
    def devices(self) -> list[Device]:
        """The physical cards, each with its holders."""
        return lay_out(self.inventory, self.total_gpus, self.unhealthy_gpus, self.instances, self.metrics)

    @cached_property
    def _held(self) -> float:
        return math.fsum(pod.gpus for pod in self.instances)

    @property
    def allocated_gpus(self) -> float:
        return text.tidy(self._held)

    @cached_property
    def allocated_units(self) -> Counter[str]:
        """The units allocated of each resource that the node offers by the piece."""
        units: Counter[str] = Counter()
        for pod in self.instances:
            for resource, amount in pod.gpu_request.items():
                if resource in self.inventory.offers and amount.isdecimal() and not pod.use.reservation:
                    units[resource] += int(amount)
        return units

    @property
    def available_gpus(self) -> float:
        if not (self.stored.ready and self.stored.schedulable):
            return 0
        failed = {str(index) for index, card in enumerate(self.inventory.cards) if not card.healthy}
        on_failed = sum(
            pod.use.cards[i].share for pod in self.instances for i in failed & pod.use.cards.keys()
        )
        free = self.total_gpus - self.unhealthy_gpus - (self.allocated_gpus - on_failed)
        if offers := self.inventory.offers:
            # The part of a card that its MIG layout leaves unused cannot be allocated.
            units = self.allocated_units
            on_offer = sum(
                max(0, offer.allocatable - units[name]) * offer.gpus for name, offer in offers.items()
            )
            in_fractions = self._held - sum(units[name] * offer.gpus for name, offer in offers.items())
            free = min(free, on_offer - max(0, in_fractions))
        return text.tidy(max(0, free - self._reserved_and_unused()))

    def _reserved_and_unused(self) -> int:
        """The cards that KAI has set aside for sharing and that no fraction is on."""
        reserved = sum(pod.use.reservation for pod in self.instances)
        if not reserved:
            return 0
        fractions = [pod for pod in self.instances if pod.use.dialect == "kai" and not pod.use.reservation]
        groups = {pod.use.group for pod in fractions} - {""}
        return max(0, reserved - max(len(groups), math.ceil(text.tidy(sum(pod.gpus for pod in fractions)))))

    def to_node_info(self) -> dict[str, Any]:
        return super().to_node_info() | {
            "model": self.model,
            "dialect": self.inventory.dialect,
            "totalGPUs": self.total_gpus,
            "allocatedGPUs": self.allocated_gpus,
            "unhealthyGPUs": self.unhealthy_gpus,
            "resources": [
                {
                    "name": name,
                    "capacity": offer.capacity,
                    "allocatable": offer.allocatable,
                    "allocated": self.allocated_units[name],
                    "gpusPerUnit": offer.gpus,
                }
                for name, offer in self.inventory.offers.items()
            ],
            "instances": [self._instance_info(pod) for pod in self.instances],
            "devices": [self._device_info(device) for device in self.devices],
            "gpuMetrics": [self._metric_info(metric) for metric in self.metrics],
        }

    def _instance_info(self, pod: StoredPod) -> dict[str, Any]:
        return {
            "name": pod.pod,
            "namespace": pod.namespace,
            "status": pod.status,
            "user": pod.user,
            "job": pod.job,
            "queue": pod.queue,
            "requestGPUs": text.tidy(pod.gpus),
            "request": pod.gpu_request,
            "allocation": list(known_cards(pod, self.metrics)),
            "warnings": pod.use.warnings,
        }

    def _device_info(self, device: Device) -> dict[str, Any]:
        holders = [
            {
                "namespace": p.namespace,
                "name": p.pod,
                "user": p.user,
                "job": p.job,
                "share": share,
                "exact": exact,
            }
            for p, share, exact in device.holders
        ]
        return {
            "id": device.id,
            "healthy": device.card.healthy,
            "allocated": device.allocated,
            "holders": holders,
        }

    def _metric_info(self, metric: GpuMetric) -> dict[str, Any]:
        here = {pod.full_name for pod in self.instances}
        return {
            "id": metric.id,
            "migInstance": metric.instance,
            "uuid": metric.uuid,
            "gpuDutyCycle": metric.duty_cycle,
            "usedGPUMemory": metric.used_memory,
            "totalGPUMemory": metric.total_memory,
            "podNames": [name for name in metric.pod_names if name in here],
        }

    def _heading(self) -> dict[str, str]:
        return super()._heading() | {
            "Model": self.model or "<none>",
            "Dialect": self.inventory.dialect or "<none>",
        }

    def _sections(self) -> list[str]:
        laid_out = self.devices
        instances = [
            {"NAMESPACE": p.namespace, "NAME": p.pod} | self._instance_cells(p) for p in self.instances
        ]
        devices = [
            {"INDEX": d.id} | self._device_cells(d) | self._metric_cells(d) | {"HOLDERS": _holders(d.holders)}
            for d in laid_out
        ]
        lines = [
            *_section("Instances", instances),
            *self._matrices(),
            *_section("Resources", self._resource_rows()),
            *_section("GPUs", devices),
        ]
        if any(not holder.exact for device in laid_out for holder in device.holders):
            lines.append("  ~ The cluster does not record this pod's card; it is shown on one that has room.")
        return [*lines, "GPU Summary:", *text.fields(self._totals(), "  ")]

    def _instance_cells(self, pod: StoredPod) -> dict[str, str]:
        cards = ",".join(f"gpu{index}" for index in known_cards(pod, self.metrics))
        return {
            "STATUS": pod.status,
            "GPU(Requested)": "reservation" if pod.use.reservation else text.count(pod.gpus),
            "GPU(Allocated)": cards or "N/A",
            "USER": pod.user,
        }

    def _matrices(self) -> list[str]:
        return []

    def _resource_rows(self) -> list[dict[str, str]]:
        offers = self.inventory.offers
        if len(offers) == 1 and all(offer.gpus == 1 for offer in offers.values()):
            return []
        return [
            {
                "NAME": name,
                "UNITS(Allocated/Total)": f"{self.allocated_units[name]}/{offer.capacity}",
                "GPUS(Each)": str(text.rounded(offer.gpus, 3)),
            }
            for name, offer in offers.items()
        ]

    def _device_cells(self, device: Device) -> dict[str, str]:
        return {"STATUS": device_status(device), "HEALTHY": str(device.card.healthy).lower()}

    def _metric_cells(self, device: Device) -> dict[str, str]:
        if not self.metrics:
            return {}
        own = [metric for metric in self.metrics if metric.id == device.id]
        total = self._card_memory(device)
        duty_cycles = (f"{metric.duty_cycle:.1f}%" for metric in own if metric.duty_cycle is not None)
        used = [metric.used_memory for metric in own if metric.used_memory is not None]
        return {
            "MEMORY(Total)": text.gibibytes(total or None),
            "MEMORY(Allocated)": text.gibibytes(total * min(device.allocated, 1) if total else None),
            "MEMORY(Used)": text.gibibytes(sum(used) if used else None),
            "DUTY_CYCLE": ",".join(duty_cycles) or "N/A",
        }

    def _card_memory(self, device: Device) -> int:
        return device.card.memory or sum(m.total_memory or 0 for m in self.metrics if m.id == device.id)

    def _totals(self) -> dict[str, str]:
        totals = {
            "Total GPUs": text.count(self.total_gpus),
            "Allocated GPUs": text.count(self.allocated_gpus),
            "Available GPUs": text.count(self.available_gpus),
            "Unhealthy GPUs": text.count(self.unhealthy_gpus),
        }
        if not self.metrics:
            return totals
        allocated = sum(self._card_memory(device) * min(device.allocated, 1) for device in self.devices)
        return totals | {
            "Total GPU Memory": text.gibibytes(sum(map(self._card_memory, self.devices))),
            "Allocated GPU Memory": text.gibibytes(allocated),
            "Used GPU Memory": text.gibibytes(sum(metric.used_memory or 0 for metric in self.metrics)),
        }


def device_status(device: Device) -> str:
    return "using" if device.holders else "idle"


def _holders(holders: list[Holder]) -> str:
    named = (
        f"{'' if exact else '~'}{pod.full_name}{'' if share == 1 else f'({text.count(share)})'}"
        for pod, share, exact in holders
    )
    return ",".join(named) or "<none>"


def _section(title: str, rows: list[dict[str, str]]) -> list[str]:
    return text.section(title, list(rows[0]) if rows else [], (list(row.values()) for row in rows))
