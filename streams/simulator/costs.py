"""Prices a simulation, at the prices of one moment."""

from collections.abc import Iterable

from streams.billing.tariff import Tariff
from streams.kube.gpu.details import GIB
from streams.model.gpu_models import matching_models
from streams.settings.billing import RESOURCES
from streams.simulator.fleets import Fleet
from streams.simulator.runner import SimulatedJob
from streams.timestamps import HOUR


class FleetPrices:
    """A figure is None if any GPU in it has no price, since a partial sum would flatter its row."""

    def __init__(self, fleet: Fleet, tariff: Tariff, now: int, cluster: str) -> None:
        self._fleet = fleet
        self._prices: dict[str, list[float | None]] = {}
        priced_models = {price.model for price in tariff.rules.prices if price.model}
        defaults = {"pool": "default", "capacity_type": "on-demand", "instance_type": "", "cluster": cluster}
        for node in fleet.nodes:
            meant = matching_models(node.model, priced_models)
            place = {**defaults, "model": meant[0] if len(meant) == 1 else node.model, **node.place}
            self._prices[node.name] = [tariff.price(now, place, resource) for resource in RESOURCES]
        self.unpriced = [node for node in fleet.nodes if node.gpus and self._prices[node.name][0] is None]

    def of_jobs(self, jobs: Iterable[SimulatedJob]) -> float | None:
        """What the jobs would be billed."""
        total = 0.0
        for simulated in jobs:
            for request, pod_run in simulated.held():
                gpu, cpu, memory = self._prices[pod_run.node]
                if gpu is None and request.gpus:
                    return None
                hourly = (
                    (gpu or 0) * float(request.gpus)
                    + (cpu or 0) * request.cpu_milli / 1000
                    + (memory or 0) * request.memory_bytes / GIB
                )
                total += hourly * pod_run.length / HOUR
        return total if len(self.unpriced) < len(self._fleet.nodes) else None

    def of_fleet(self, start: int, end: int) -> float | None:
        """What all its GPUs cost in that time, held or not."""
        if self.unpriced:
            return None
        nodes = self._fleet.nodes
        return sum((self._prices[node.name][0] or 0) * node.gpu_time(start, end) for node in nodes) / HOUR
