"""BestFit as Weng et al. define it in "Beware of Fragmentation" (USENIX ATC 2023), to compare policies with."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
import numpy as np

from streams.model.resource import CARD, CPU, GPUS
from streams.scheduler.cache.demand import Demand
from streams.scheduler.cache.node_table import Floats, Ints
from streams.scheduler.framework.hooks import Hooks
from streams.scheduler.framework.session import Session, read_arguments
from streams.settings.section import Section


class Arguments(Section, frozen=True):
    """The size of the largest node, by which the two resources are scaled."""

    cpus: Annotated[int, msgspec.Meta(ge=1, le=10**6)] = 128
    gpus: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 8


def plugin(session: Session, arguments: Mapping[str, Any]) -> Hooks:
    largest, table = read_arguments(arguments, Arguments), session.table
    cpu, gpus = table.column(CPU), table.column(GPUS)

    def score(demand: Demand, rows: Ints, future: bool) -> Floats:
        """In whole points, so that near ties go to the first node."""
        left = (table.future_idle if future else table.idle)[rows] - demand.vector
        mean_left = (left[:, cpu] / (1000 * largest.cpus) + left[:, gpus] / (CARD * largest.gpus)) / 2
        scores: Floats = np.floor(100 * (1 - mean_left))
        return scores

    return Hooks(load_score=score)
