"""The handshake that keeps a scheduler in bind mode from deciding on stale state."""

from streams.timestamps import SECOND

_REPEAT_AFTER = 5 * SECOND


class EpochHandshake:
    """Tracks the epoch, the fencing token that the engine puts on its decisions.

    Scheduling waits until the connector has finished its writes, acknowledged the epoch, and shown their effects.
    """

    def __init__(self, instance: str) -> None:
        self._instance = instance
        self._count = 0
        self.renew()

    def renew(self) -> None:
        """Start a new epoch, which must be acknowledged before scheduling resumes."""
        self._count += 1
        self.current = f"{self._instance}-{self._count}"
        self.established = self._acknowledged = False
        self._sent_at: int | None = None

    def note_acknowledgement(self, epoch: str) -> None:
        if epoch == self.current:
            self._acknowledged = True
        elif self._acknowledged:
            # Another engine has replaced our epoch. One seen before ours was acknowledged is merely old.
            self.renew()

    def note_sync(self, epoch: str | None) -> bool:
        """Note that the connector has shown all its writes. Returns True if this completes the handshake."""
        completes = self._acknowledged and not self.established and epoch == self.current
        self.established |= completes
        return completes

    def is_due(self, now: int) -> bool:
        """Whether to publish the epoch now. A request can be missed, so it is repeated."""
        if self._acknowledged or (self._sent_at is not None and now < self._sent_at + _REPEAT_AFTER):
            return False
        self._sent_at = now
        return True
