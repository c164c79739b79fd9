"""What a job's pods would hold, and what an hour of that costs."""

from collections.abc import Sequence

import numpy as np

from streams.billing.resources import UNITS
from streams.billing.tariff import Tariff
from streams.engine.context import Context
from streams.forecast.messages import Holding, HourlyCost
from streams.model import Resource, Shape, TaskInfo
from streams.model.resource import CARD, GPUS
from streams.settings.billing import PRICE_SELECTORS, RESOURCES


def holdings(context: Context, tasks: Sequence[TaskInfo]) -> list[list[Holding]]:
    """Return each pod's alternatives: the copy's choice among nodes that all suit it is no promise."""
    by_shape = {shape: _alternatives(context, shape) for shape in {task.shape for task in tasks}}
    return [by_shape[task.shape] for task in tasks]


def cost_range(
    tariff: Tariff, instant: int, pods: Sequence[Sequence[Holding]]
) -> tuple[HourlyCost | None, HourlyCost | None]:
    """Return the cost of an hour on the cheapest nodes and on the dearest."""
    if not all(pods):
        return None, None
    costs = [
        sorted((_cost(tariff, instant, each) for each in pod), key=lambda cost: cost.total) for pod in pods
    ]
    return _sum([each[0] for each in costs]), _sum([each[-1] for each in costs])


def _alternatives(context: Context, shape: Shape) -> list[Holding]:
    assert context.scheduler
    fits = context.scheduler.session.fits
    rows = fits.large_enough(shape)
    found = (
        _holding(context, fits.table.node_at(row).name, fits.demand(shape).charge_at(row).charge)
        for row in np.flatnonzero(rows if rows.any() else fits.usable(shape)).tolist()
    )
    return list({(*each.place.values(), *each.amounts.values()): each for each in found}.values())


def _holding(context: Context, node: str, charge: Resource) -> Holding:
    record = context.node_history.latest[node]
    return Holding(
        {name: getattr(record, name) for name in PRICE_SELECTORS},
        {
            "gpu": charge.get(GPUS) / CARD,
            "cpu": charge.milli_cpu / UNITS["cpu"].scale,
            "memory": charge.memory / UNITS["memory"].scale,
        },
    )


def _cost(tariff: Tariff, instant: int, holding: Holding) -> HourlyCost:
    prices = {resource: tariff.price(instant, holding.place, resource) for resource in RESOURCES}
    parts: dict[str, float] = {
        resource: holding.amounts[resource] * (prices[resource] or 0) for resource in RESOURCES
    }
    unpriced = holding.amounts["gpu"] if prices["gpu"] is None else 0
    return HourlyCost(total=sum(parts.values()), unpriced_gpus=unpriced, **parts)


def _sum(costs: Sequence[HourlyCost]) -> HourlyCost:
    fields = HourlyCost.__struct_fields__
    return HourlyCost(**{name: round(sum(getattr(each, name) for each in costs), 6) for name in fields})
