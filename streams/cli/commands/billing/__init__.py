"""`slotstream billing`."""

from streams.cli import LazyGroup

command = LazyGroup(
    "billing",
    "Store prices and teams, and list their versions.",
    {
        "apply": ("billing.apply", "Store the `billing` section of --config as a new version."),
        "history": ("billing.history", "List the stored versions and what each changed."),
    },
)
