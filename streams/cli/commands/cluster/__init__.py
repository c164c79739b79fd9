"""`slotstream cluster`."""

from streams.cli import LazyGroup

command = LazyGroup(
    "cluster",
    "List, rename or delete the stored clusters.",
    {
        "list": ("cluster.list", "Show the stored clusters."),
        "rename": ("cluster.rename", "Give a cluster and all its history another name."),
        "delete": ("cluster.delete", "Delete a cluster's whole history."),
    },
)
