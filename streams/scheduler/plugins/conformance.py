"""Never evicts the pods that keep a cluster or a node running."""

from collections.abc import Mapping, Sequence
from typing import Any

from streams.model import TaskInfo
from streams.model.protection import is_critical
from streams.scheduler.framework.hooks import Hooks
from streams.scheduler.framework.session import Session, read_arguments
from streams.settings.section import Section


def plugin(session: Session, arguments: Mapping[str, Any]) -> Hooks:
    read_arguments(arguments, Section)
    return Hooks(preemptable=_ordinary, reclaimable=_ordinary)


def _ordinary(task: TaskInfo, candidates: Sequence[TaskInfo]) -> list[TaskInfo]:
    return [each for each in candidates if not is_critical(each)]
