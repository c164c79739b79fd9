"""Fills busy nodes first, which keeps whole nodes free for large jobs."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from streams.model.resource import CPU, GPUS, MEMORY
from streams.scheduler.cache.demand import Demand
from streams.scheduler.cache.node_table import Floats, Ints
from streams.scheduler.framework.hooks import Hooks
from streams.scheduler.framework.session import Session, read_arguments
from streams.settings.section import Section, Weight


class Arguments(Section, frozen=True):
    weight: Weight = 1
    resources: dict[str, Weight] = msgspec.field(default_factory=lambda: {CPU: 1, MEMORY: 1, GPUS: 10})


def plugin(session: Session, arguments: Mapping[str, Any]) -> Hooks:
    chosen, table = read_arguments(arguments, Arguments), session.table

    def score(demand: Demand, rows: Ints, future: bool) -> Floats:
        """The weighted mean, over the resources asked for, of how full the node would be: 0 to 100."""
        weights = np.array([chosen.resources.get(name, 0) for name in table.names]) * (demand.vector > 0)
        left = (table.future_idle if future else table.idle)[rows] - demand.vector
        fullness = 1 - left / np.maximum(table.allocatable[rows], 1)
        scores: Floats = (fullness * weights).sum(axis=1) * (100 * chosen.weight / (weights.sum() or 1))
        return scores

    return Hooks(load_score=score)
