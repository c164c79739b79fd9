"""`slotstream top`."""

import click

from streams.cli import LazyGroup


class _Views(LazyGroup):
    """Takes `top nodes` for `top node`, as kubectl does."""

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return super().get_command(ctx, cmd_name.removesuffix("s"))


command = _Views(
    "top",
    "Show nodes, jobs or queues.",
    {
        "node": ("top.node", "GPUs by node, and who holds them."),
        "job": ("top.job", "Jobs that run or wait."),
        "queue": ("top.queue", "Queues with their shares and limits."),
        "idle": ("top.idle", "Pods that hold GPUs and do not use them."),
    },
)
