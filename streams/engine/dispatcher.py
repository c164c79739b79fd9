"""Routes each watch event to its handler, and rebuilds the cluster's state from the stored objects."""

from contextlib import suppress

import msgspec

from streams.engine.context import Context
from streams.engine.handlers.jobs import JobHandler
from streams.engine.handlers.objects import ObjectHandler
from streams.engine.handlers.pods import PodHandler
from streams.engine.store import DEADLINES, RUN, USAGE, ObjectStore, OpenList, StoredObject
from streams.errors import InvalidInputError
from streams.kube.kinds import KINDS
from streams.kubetypes.meta import KubeObject
from streams.kubetypes.pod import Pod
from streams.messages.base import Message, Mode
from streams.messages.frames import Delete, Put, Unreadable, UsageSnapshot
from streams.scheduler.binding.deadlines import Deadlines
from streams.scheduler.scheduler import Scheduler
from streams.settings import Settings

_DECODERS = {name: msgspec.json.Decoder(kind.fields).decode for name, kind in KINDS.items()}
_UID = b'"uid":"'


class _Identity(Message):
    uid: str = ""
    namespace: str = ""
    name: str = ""


class _Identified(Message):
    metadata: _Identity = msgspec.field(default_factory=_Identity)


class Dispatcher:
    def __init__(self, name: str, settings: Settings, mode: Mode, store: ObjectStore) -> None:
        self.context = Context(name, settings, mode, store)
        self._store = store
        self._stored_pods = store.by_kind["Pod"]
        self.jobs = JobHandler(self.context)
        self.pods = PodHandler(self.context, self.jobs)
        self._objects = ObjectHandler(self.context, self.jobs, self.pods)
        self._recover()

    def _recover(self) -> None:
        by_kind = self._store.by_kind
        for stored in list(by_kind[RUN].values()):
            self.jobs.recover(stored)
        for name, kind in KINDS.items():
            for stored in list(by_kind[name].values()):
                if name == "Pod":
                    self.pods.recover(stored)
                else:
                    self._objects.put(kind, stored, _DECODERS[name](stored.manifest), stored.manifest)
        self.pods.recounts.recover()
        for stored in by_kind[USAGE].values():
            self.note_usage(msgspec.json.decode(stored.manifest, type=UsageSnapshot))
        self.restore_deadlines()

    def restore_deadlines(self) -> None:
        if scheduler := self._binding_scheduler:
            saved = self._store.by_kind[DEADLINES].get("")
            deadlines = msgspec.json.decode(saved.manifest if saved else b"{}", type=Deadlines)
            scheduler.restore(deadlines, self._stored_pods)

    @property
    def _binding_scheduler(self) -> Scheduler | None:
        """Shadow mode's deadlines are not kept, lest bind mode should evict by them."""
        return self.context.scheduler if self.context.recorder.binding else None

    def save_deadlines(self) -> None:
        """Have the next checkpoint write the scheduler's deadlines, if they have changed."""
        scheduler, stored = self._binding_scheduler, self._store.by_kind[DEADLINES].get("")
        encoded = msgspec.json.encode(scheduler.deadlines()) if scheduler else b"{}"
        if encoded == b"{}":
            if stored:
                self._store.delete(stored, self.context.stamp)
        elif stored is None or stored.manifest != encoded:
            self._store.put(StoredObject(DEADLINES, "", encoded, self.context.stamp))

    def note_usage(self, snapshot: UsageSnapshot) -> None:
        if self.context.scheduler:
            self._store.put(StoredObject(USAGE, "", msgspec.json.encode(snapshot), self.context.stamp))
            self.context.scheduler.note_usage(snapshot)

    def note_unavailable(self, kinds: dict[str, str]) -> None:
        """Hold back the jobs that need one of these kinds, and release the others."""
        cluster = self.context.cluster
        if kinds == cluster.unavailable:
            return
        held = [job for job in cluster.jobs.values() if job.blocker]
        cluster.unavailable = self._store.cursor.unavailable = kinds
        self.jobs.resolve_all()
        # Their pods were charged to a queue that was only a guess.
        released = (task for job in held if not job.blocker for task in job.tasks.values())
        self.pods.resync(task.uid for task in released if task.node_name)
        if self.context.scheduler:
            self.context.scheduler.available_kinds_changed()

    def put(self, event: Put, last_seen: int | None) -> None:
        """Apply an added or modified object.

        Raises InvalidInputError or msgspec.DecodeError if it cannot be read.
        """
        manifest = bytes(event.object)
        stored = self._guess_pod(manifest) if event.kind == "Pod" else None
        if stored and self._apply_without_decoding(stored, manifest, last_seen):
            stored.stamp = self.context.stamp
            self._store.changed[stored] = None
        else:
            self._put(event.kind, self._decode(event), manifest, last_seen)

    def delete(self, event: Delete, last_seen: int | None) -> None:
        """Apply a deletion. The object is removed even if its last state cannot be read."""
        last_seen = event.last_seen if event.last_seen is not None else last_seen
        manifest = bytes(event.object)
        stored = self._guess_pod(manifest) if event.kind == "Pod" else None
        if stored and self._apply_without_decoding(stored, manifest, last_seen):
            self._remove("Pod", stored.uid, last_seen)
            return
        try:
            found = self._decode(event)
            # A connector that cannot prune a deleted pod sends only its identity.
            if isinstance(found, Pod) and found.spec.containers:
                self._put("Pod", found, manifest, last_seen)
        except (InvalidInputError, msgspec.DecodeError):
            self._remove(event.kind, _uid_of(event.object), last_seen)
            raise
        self._remove(event.kind, found.metadata.uid, last_seen)

    def pass_time(self, until: int) -> None:
        """Apply what follows from time alone, given that no event before `until` is missing."""
        if self.pods.stranded:
            self.pods.close_stranded(until)
        if self._objects.released_claims.rows:
            self._objects.released_claims.forget_before(until)

    def note_seen(self, event: Put | Unreadable) -> None:
        """Mark an unreadable object as still present, so that the end of a list does not remove it."""
        uid = event.uid if isinstance(event, Unreadable) else _uid_of(event.object)
        stored = self._store.by_kind[event.kind].get(uid) if event.kind in KINDS else None
        if stored and stored.stamp < self.context.stamp:
            stored.stamp = self.context.stamp
            self._store.changed[stored] = None

    def remove_unlisted(self, kind: str, listed: OpenList) -> None:
        """Remove the objects of a kind that a completed list did not include."""
        of_kind = self._store.by_kind[kind]
        unlisted = [stored for stored in of_kind.values() if stored.stamp < listed.began]
        for stored in unlisted:
            self._remove(kind, stored.uid, listed.last_seen)
        if kind in ("Node", "Pod"):
            self.pods.recounts.list_completed()
        named = self.context.cluster.objects[kind]
        if unlisted and kind != "Pod" and len(named) < len(of_kind):
            # A restored cluster lists objects that are older than their namesakes, which hid them until now.
            for stored in list(of_kind.values()):
                found = _DECODERS[kind](stored.manifest)
                if (found.metadata.namespace, found.metadata.name) not in named:
                    with suppress(InvalidInputError):
                        self._objects.put(KINDS[kind], stored, found, stored.manifest)

    def _guess_pod(self, manifest: bytes) -> StoredObject | None:
        """Find a stored pod by the first UID in the manifest's bytes, without decoding it.

        The guess may be wrong, so compare the manifests. A pod stored after this event is not returned.
        """
        start = manifest.find(_UID) + len(_UID)
        stored = self._stored_pods.get(manifest[start : manifest.find(b'"', start)].decode("latin-1"))
        return stored if stored and stored.stamp < self.context.stamp else None

    def _apply_without_decoding(self, stored: StoredObject, manifest: bytes, last_seen: int | None) -> bool:
        """Apply a pod of which at most the status is new. Return False, having changed nothing, if more may be."""
        applied = manifest == stored.manifest or (
            stored.memo is not None and self.pods.apply_status_only(stored, manifest, last_seen)
        )
        if applied:
            stored.manifest = manifest
        return applied

    def _decode(self, event: Put | Delete) -> KubeObject:
        decode = _DECODERS.get(event.kind)
        if decode is None:
            raise InvalidInputError(f"the kind {event.kind!r} is not one that this version watches")
        found: KubeObject = decode(event.object)
        if not found.metadata.uid:
            raise InvalidInputError(f"the {event.kind} has no UID")
        return found

    def _put(self, kind: str, found: KubeObject, manifest: bytes, last_seen: int | None) -> None:
        """Hand a decoded object to its handler and store it, unless a later event is already stored."""
        store, stamp, uid = self._store, self.context.stamp, found.metadata.uid
        stored = store.by_kind[kind].get(uid)
        if stored is None:
            if store.deleted_since(kind, uid, stamp):
                return
            stored = StoredObject(kind, uid, b"", stamp)
        elif stored.stamp >= stamp:
            return
        if manifest != stored.manifest:
            if not isinstance(found, Pod):
                if stored.manifest and _identity(stored.manifest) != _identity(manifest):
                    raise InvalidInputError(f"its UID is that of {_identity(stored.manifest).name!r}")
                self._objects.put(KINDS[kind], stored, found, manifest)
                stored.manifest = manifest
            elif not self.pods.is_stale(found):
                self.pods.put(stored, found, manifest, last_seen)
                stored.manifest = manifest
        if stored.manifest:
            stored.stamp = stamp
            store.put(stored)

    def _remove(self, kind: str, uid: str, last_seen: int | None) -> None:
        stamp = self.context.stamp
        stored = self._store.by_kind[kind].get(uid) if kind in KINDS else None
        if stored is None or stored.stamp > stamp:
            return
        if kind == "Pod":
            self.pods.delete(stored, last_seen)
        else:
            moment = self.context.cluster.now if last_seen is None else last_seen
            self._objects.delete(KINDS[kind], _DECODERS[kind](stored.manifest), moment)
        self._store.delete(stored, stamp)


def _identity(manifest: bytes | msgspec.Raw) -> _Identity:
    return msgspec.json.decode(manifest, type=_Identified).metadata


def _uid_of(manifest: msgspec.Raw) -> str:
    try:
        return _identity(manifest).uid
    except (msgspec.DecodeError, UnicodeError):
        return ""
