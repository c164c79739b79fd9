"""Why a job waits, and why a pod is evicted."""

from enum import StrEnum


class Reason(StrEnum):
    NOT_ENOUGH_RESOURCES = "NotEnoughResources"
    NO_MATCHING_NODES = "NoMatchingNodes"
    TOO_LARGE = "TooLarge"
    WAITING_FOR_RELEASE = "WaitingForRelease"
    QUEUE_LIMIT = "QueueLimit"
    QUEUE_NOT_FOUND = "QueueNotFound"
    QUEUE_CLOSED = "QueueClosed"
    QUEUE_NOT_ALLOWED = "QueueNotAllowed"
    RESOURCE_QUOTA = "ResourceQuota"
    POD_GROUP_NOT_FOUND = "PodGroupNotFound"
    NOT_ENOUGH_TASKS = "NotEnoughTasks"
    NOT_ENOUGH_PODS_OF_TASK = "NotEnoughPodsOfTask"
    SCHEDULING_GATED = "SchedulingGated"
    VOLUME_NOT_READY = "VolumeNotReady"
    KIND_UNAVAILABLE = "KindUnavailable"
    CLAIM_NOT_READY = "ResourceClaimNotReady"
    UNSUPPORTED = "Unsupported"
    BACKING_OFF = "BackingOff"
    BUDGET_SPENT = "BudgetSpent"
    HELD = "Held"
    BEHIND_OLDER_JOBS = "BehindOlderJobs"
    PLUGIN_REFUSED = "PluginRefused"


class EvictionReason(StrEnum):
    PREEMPTED = "Preempted"
    RECLAIMED = "Reclaimed"
    MOVED = "Moved"
    IDLE = "Idle"
    GANG_INCOMPLETE = "GangIncomplete"
    TIME_LIMIT_EXCEEDED = "TimeLimitExceeded"
    MAINTENANCE = "Maintenance"


class NoEviction(StrEnum):
    """Why no room was made for a job. Each value ends the words "nobody is evicted, because"."""

    MAY_NOT = (
        "this job may not evict, as with preemptionPolicy Never, a closed queue, a spent budget "
        "or pods beyond its minimum"
    )
    NOT_OWED = "the job would take its queue beyond what it is owed"
    TOO_FEW_BELOW = (
        "protected pods aside, the jobs of lower priority in its queue do not hold enough of what it needs"
    )
    TOO_LITTLE_BORROWED = (
        "too little of what it needs is borrowed where it could run, "
        "not counting protected pods and queues that are not reclaimable"
    )
    WOULD_BE_UNFAIR = "making room would take another queue too far below its share, or below its guarantee"
    PROTECTED = "pods in its way are protected, as by a disruption budget or minRunTime"
    THRASHED = "it twice lost room that had just been reclaimed for it, so for a day it claims no share"
    GAVE_UP = "the search for victims ran out of steps"


EVICTION_MAY_HELP = frozenset((Reason.NOT_ENOUGH_RESOURCES, Reason.QUEUE_LIMIT))
NEW_NODES_WOULD_HELP = frozenset((Reason.NOT_ENOUGH_RESOURCES, Reason.NO_MATCHING_NODES, Reason.TOO_LARGE))
