"""What a plugin is given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from streams.kube.gpu import GpuCatalog
from streams.model import ClusterInfo
from streams.scheduler.cache.node_table import NodeTable
from streams.scheduler.entitlement.entitlement import Entitlement
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.framework.hooks import Hooks
from streams.scheduler.framework.policy import Policy
from streams.scheduler.framework.recorder import EventRecorder
from streams.scheduler.framework.wakeups import Wakeups
from streams.settings.billing import BillingRules
from streams.settings.scheduling import SchedulingSettings
from streams.validation import convert

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Session:
    """A plugin's view of the scheduler, like kube-scheduler's `Handle`. It lasts as long as the scheduler.

    Every field is set before the first plugin is built. A plugin reads the cluster and never changes it.
    """

    cluster: ClusterInfo
    settings: SchedulingSettings
    gpus: GpuCatalog
    table: NodeTable
    policy: Policy
    """All plugins' hooks combined. It answers as if there were none until the last plugin has been built."""
    fits: FitCache
    queues: Entitlement
    wakeups: Wakeups
    recorder: EventRecorder
    billing: BillingRules
    """The configuration's. A usage snapshot brings the stored ones, which are in force."""


Plugin = Callable[[Session, Mapping[str, Any]], Hooks]
"""Takes the session and its own arguments. It raises InvalidInputError for arguments that make no sense."""


def read_arguments(arguments: Mapping[str, Any], shape: type[T]) -> T:
    """Check a plugin's arguments against a `msgspec.Struct` or a dataclass, and return them as one."""
    return convert(arguments, shape, ("arguments",))
