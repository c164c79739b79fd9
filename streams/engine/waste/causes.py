"""The causes of idle GPUs and of waits, and which waiting reason stands for which."""

from enum import StrEnum

from streams.scheduler.framework.reasons import Reason


class Cause(StrEnum):
    NO_DEMAND = "no-demand"
    FRAGMENTATION = "fragmentation"
    RESERVED = "reserved"
    LIMIT = "limit"
    UNAVAILABLE = "unavailable"
    OTHER = "other"
    HELD_IDLE = "held-idle"
    LOST_TO_EVICTION = "lost-to-eviction"
    BUSY = "busy"
    """Of a wait only: the GPUs that the job could use were in use."""


class IdleReason(StrEnum):
    """What is known of an idle GPU where no waiting reason says it."""

    SCATTERED = "Scattered"
    STRANDED = "Stranded"
    TOO_FEW = "TooFew"
    RESERVATION = "Reservation"
    MAINTENANCE = "Maintenance"
    BEFORE_MAINTENANCE = "BeforeMaintenance"
    CONSTRAINTS = "Constraints"
    NOT_BOUND = "NotBound"
    UNREAD_CLAIMS = "UnreadClaims"


CAUSE_OF_REASON: dict[str, Cause] = {
    Reason.NOT_ENOUGH_RESOURCES: Cause.BUSY,
    Reason.NO_MATCHING_NODES: Cause.UNAVAILABLE,
    Reason.TOO_LARGE: Cause.UNAVAILABLE,
    Reason.WAITING_FOR_RELEASE: Cause.RESERVED,
    Reason.BEHIND_OLDER_JOBS: Cause.RESERVED,
    Reason.QUEUE_LIMIT: Cause.LIMIT,
    Reason.QUEUE_NOT_FOUND: Cause.LIMIT,
    Reason.QUEUE_CLOSED: Cause.LIMIT,
    Reason.QUEUE_NOT_ALLOWED: Cause.LIMIT,
    Reason.RESOURCE_QUOTA: Cause.LIMIT,
    Reason.BUDGET_SPENT: Cause.LIMIT,
    Reason.SCHEDULING_GATED: Cause.LIMIT,
    Reason.HELD: Cause.LIMIT,
    Reason.PLUGIN_REFUSED: Cause.LIMIT,
    Reason.POD_GROUP_NOT_FOUND: Cause.OTHER,
    Reason.NOT_ENOUGH_TASKS: Cause.OTHER,
    Reason.NOT_ENOUGH_PODS_OF_TASK: Cause.OTHER,
    Reason.VOLUME_NOT_READY: Cause.OTHER,
    Reason.KIND_UNAVAILABLE: Cause.OTHER,
    Reason.CLAIM_NOT_READY: Cause.OTHER,
    Reason.UNSUPPORTED: Cause.OTHER,
    Reason.BACKING_OFF: Cause.OTHER,
}


def cause_of(reason: str) -> Cause:
    """Return the cause of a wait. A plugin may give a reason of its own, which is a limit as any refusal is."""
    return CAUSE_OF_REASON.get(reason, Cause.LIMIT)
