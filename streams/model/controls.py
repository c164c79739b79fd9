"""What people have asked for by hand: holds, bumps and maintenance windows."""

from dataclasses import dataclass

from streams.messages.base import Message
from streams.messages.controls import signed
from streams.timestamps import format_time


class JobControls(Message, omit_defaults=True):
    """The controls on one run, as they were last announced."""

    hold: str | None = None
    """The reason, while it is held."""
    held_by: str = ""
    noted: int = 0
    """The time of the last note that signed a hold or a release. A note signs only once."""
    bumped: int = 0
    """The time of the bump that applies, or that was used."""
    bump_used: int = 0
    """When the last pod that waited under that bump got a node."""
    announcements: int = 0


@dataclass(frozen=True, slots=True)
class MaintenanceWindow:
    start: int
    end: int
    author: str = ""
    reason: str = ""
    planned: int = 0
    """The time of its note, if it has one."""

    def __str__(self) -> str:
        origin = f" (planned{signed(self.author, self.reason)})" if self.author or self.reason else ""
        return f"from {format_time(self.start)} to {format_time(self.end)}{origin}"
