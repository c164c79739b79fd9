"""`slotstream top`."""

from streams.cli import LazyGroup

command = LazyGroup(
    "top",
    "Show nodes, jobs or queues.",
    {
        "node": ("top_node", "GPUs by node, and who holds them."),
        "job": ("top_job", "Jobs that run or wait."),
        "queue": ("top_queue", "Queues with their shares and limits."),
        "idle": ("top_idle", "Pods that hold GPUs and do not use them."),
    },
)
