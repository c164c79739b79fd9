"""The parts of the cluster to which a request may be confined: a topology domain, and a GPU model for each role."""

from collections.abc import Iterable, Iterator
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from streams.model import JobInfo, Shape, TaskInfo
from streams.model.task import ALLOCATED_STATUSES, PIPELINED
from streams.scheduler.cache.node_table import Mask
from streams.scheduler.framework.fit_cache import UNFIT, FitCache
from streams.scheduler.pending.request import PodSetRequest

_MODEL_CHOICES = 64


class Confinement(NamedTuple):
    domain: Mask | None = None
    models: dict[str, Mask] = {}
    """By role, the rows of its GPU model."""

    def rows_for(self, request: PodSetRequest, shape: Shape) -> Mask | None:
        """Return the rows to which the request's pods of a shape are confined, or None if they are not."""
        roles = request.kinds[shape.fit_key].roles if self.models else ()
        if not roles or not all(role in self.models for role in roles):
            return self.domain
        rows: Mask = np.logical_or.reduce([self.models[role] for role in roles])
        return rows if self.domain is None else rows & self.domain

    def rows_by_group(self, request: PodSetRequest) -> list[Mask | None]:
        return [self.rows_for(request, shape) for shape, _ in request.groups]


ANYWHERE = Confinement()


def keeps_to_one_model(task: TaskInfo, job: JobInfo) -> bool:
    return job.min_available > 1 and bool(task.shape.gpu.dialect) and not job.mixes_models


def models_in_use(fits: FitCache, request: PodSetRequest) -> dict[str, Mask]:
    """Return, by role, the rows of the GPU model on which the job's other members already are."""
    job, table = request.job, fits.table
    models, in_use = table.models(), {}
    own = set(request.mandatory) if request.pipelined else ()
    for task in job.tasks_in(*ALLOCATED_STATUSES, PIPELINED) if len(models) > 1 else ():
        if task.role not in in_use and task.node_name in table.row_of and task not in own:
            model = fits.cluster.nodes[task.node_name].gpus.model
            if keeps_to_one_model(task, job) and model in models:
                in_use[task.role] = models[model]
    return in_use


def confinements(
    fits: FitCache, request: PodSetRequest, domains: Iterable[Mask | None]
) -> Iterator[Confinement]:
    """Pair each domain with each choice of models."""
    choices = _model_choices(fits, request)
    return (Confinement(domain, models) for domain in domains for models in choices)


def _model_choices(fits: FitCache, request: PodSetRequest) -> list[dict[str, Mask]]:
    """List a model for each role: the same for all before a mix, and the model of the best node first."""
    job, models = request.job, fits.table.models()
    if len(models) < 2 or job.min_available < 2 or job.mixes_models:
        return [{}]
    in_use = models_in_use(fits, request)
    usable: dict[str, Mask] = {}
    for kind in request.kinds.values():
        for role in kind.roles if request.count > 1 else ():
            if role not in in_use:
                usable[role] = fits.usable(kind.task.shape) | usable.get(role, False)
    if not usable:
        return [in_use]
    scores = fits.of(next(kind.task.shape for kind in request.kinds.values() if kind.roles)).scores
    ranked = sorted(models, key=lambda name: -scores[models[name]].max(initial=UNFIT))
    options = [
        [name for name in ranked if (models[name] & rows).any()] or ranked[:1] for rows in usable.values()
    ]
    uniform = [(name,) * len(options) for name in ranked if all(name in each for each in options)]
    chosen = dict.fromkeys((*uniform, *islice(product(*options), _MODEL_CHOICES)))
    return [
        in_use | {role: models[name] for role, name in zip(usable, names, strict=True)} for names in chosen
    ]
