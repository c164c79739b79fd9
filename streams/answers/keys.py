"""The keys by which reports group and filter."""

from streams.billing.keys import NONE as NONE

KEYS = (
    *("total", "user", "pool", "namespace", "queue", "model", "job", "workload", "cluster", "node", "kind"),
    *("instance-type", "capacity-type", "zone", "verified", "label", "label:NAME"),
)
"""Those that are stored with an allocation."""
USAGE_KEYS = (*KEYS, "team")
CAPACITY_KEYS = ("total", "pool", "model", "cluster", "node", "instance-type", "capacity-type", "zone")
WASTE_KEYS = ("cause", "reason", "pool", "model", "cluster", "instance-type", "capacity-type")
