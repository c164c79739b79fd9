"""Decides when the owner of a cluster puts the policy of its own file into the cluster's stream."""

import logging
import time

from streams.engine import Engine
from streams.messages.frames import Configure, Frame
from streams.pipeline.live_settings import LiveSettings

log = logging.getLogger(__name__)
_REPEAT_SECONDS = 10


class PolicyProposer:
    def __init__(self, cluster: str, engine: Engine) -> None:
        self._cluster = cluster
        self._engine = engine
        self._sent: Configure | None = None
        self._sent_at = 0.0
        self._live: LiveSettings | None = None

    @property
    def is_waiting(self) -> bool:
        """Whether a policy is on its way. Nothing may be decided meanwhile by the one that it replaces."""
        latest = self._engine.policy.latest
        return self._sent is not None and (latest is None or latest.version < self._sent.version)

    def next_frame(self, live: LiveSettings) -> Frame | None:
        """Return the frame to send now, if there is one."""
        if not self.is_waiting:
            self._sent = self._proposal(live) if self._engine.cursor.live else None
        elif time.monotonic() < self._sent_at + _REPEAT_SECONDS:
            return None
        if self._sent is None:
            return None
        self._sent_at = time.monotonic()
        return Frame(cluster=self._cluster, term=0, sequence=0, time=self._sent.time, events=[self._sent])

    def retire(self) -> None:
        if self._live:
            self._live.warnings.pop(self._cluster, None)

    def _proposal(self, live: LiveSettings) -> Configure | None:
        policy, now, self._live = self._engine.policy, time.time_ns() // 10**6, live
        latest, objection = policy.latest, ""
        if latest and latest.scheduling == live.policy:
            self.retire()
            return None
        if latest and policy.is_usable:
            if not live.has_policy:
                objection = (
                    "the file has no `scheduling` section; `scheduling: {}` would restore the defaults"
                )
            # Workers get a changed ConfigMap at different times. A time in the future is from a wrong clock.
            elif live.policy_read_at < latest.read_at <= now:
                objection = "it is newer than this process's file, which differs"
        if latest and objection:
            warning = f"version {latest.version} of the scheduling policy stays in force: {objection}"
            if live.warnings.get(self._cluster) != warning:
                live.warnings[self._cluster] = warning
                log.warning("In cluster %s, %s", self._cluster, warning)
            return None
        self.retire()
        return Configure(
            latest.version + 1 if latest else 1, now, live.policy_read_at, live.source, live.policy
        )
