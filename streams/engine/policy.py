"""The scheduling policy in force. It changes through the stream, and is stored with the cluster's objects."""

import msgspec
from msgspec.structs import replace

from streams.engine.context import Context
from streams.engine.store import POLICY, ObjectStore, StoredObject
from streams.errors import InvalidInputError
from streams.messages.frames import Configure
from streams.messages.records import PolicyChange
from streams.settings import Settings
from streams.settings.differences import as_written, describe_differences
from streams.settings.scheduling import SchedulingSettings

_MOST_CHANGES_LISTED = 200


class StoredPolicy:
    def __init__(self, cluster: str, settings: Settings, store: ObjectStore) -> None:
        """`settings` hold until a policy has come, and in place of one that this version cannot build."""
        self._cluster = cluster
        self._store = store
        self.settings = settings
        self.latest: Configure | None = None
        self.is_usable = True
        if stored := store.by_kind[POLICY].get(""):
            self._take(msgspec.json.decode(stored.manifest, type=Configure))

    def apply(self, event: Configure) -> PolicyChange | None:
        """Take on a policy, and return the record of that. None if it or a later one has been applied."""
        if self.latest and event.version <= self.latest.version:
            return None
        changes = describe_differences(self.latest.scheduling if self.latest else {}, event.scheduling)
        if len(changes) > _MOST_CHANGES_LISTED:
            changes[_MOST_CHANGES_LISTED:] = [f"and {len(changes) - _MOST_CHANGES_LISTED:,} more"]
        self._take(event)
        self._store.put(StoredObject(POLICY, "", msgspec.json.encode(event), (0, 0, 0)))
        return PolicyChange(
            cluster=self._cluster,
            time=event.time,
            version=event.version,
            source=event.source,
            changes=changes,
            scheduling=msgspec.json.encode(event.scheduling).decode(),
        )

    def _take(self, event: Configure) -> None:
        self.latest, self.is_usable = event, True
        if event.scheduling == as_written(self.settings.scheduling):
            return
        try:
            settings = replace(
                self.settings, scheduling=msgspec.convert(event.scheduling, SchedulingSettings)
            )
            Context(self._cluster, settings, "shadow", ObjectStore(self._cluster, ()))
        except (msgspec.ValidationError, InvalidInputError):
            # It has a key of a later release, or a plugin that is not installed here.
            self.is_usable = False
        else:
            self.settings = settings
