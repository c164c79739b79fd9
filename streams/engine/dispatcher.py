"""One cluster's state: applies watch events and lists, and rebuilds itself from stored facts."""

import msgspec

from streams.engine.context import Context
from streams.engine.handlers.jobs import JobHandler
from streams.engine.handlers.objects import ObjectHandler
from streams.engine.handlers.pods import PodHandler
from streams.engine.store import RUN, ObjectStore, OpenList, StoredObject
from streams.errors import InvalidInputError
from streams.kube.kinds import KINDS
from streams.kubetypes.meta import KubeObject
from streams.kubetypes.pod import Pod
from streams.messages.base import Message, Mode
from streams.messages.frames import Delete, Put, Unreadable, UsageSnapshot
from streams.settings import Settings

_DECODERS = {name: msgspec.json.Decoder(kind.fields).decode for name, kind in KINDS.items()}
_USAGE = "Usage"
_UID = b'"uid":"'


class _Identity(Message):
    uid: str = ""
    namespace: str = ""
    name: str = ""


class _Identified(Message):
    metadata: _Identity = msgspec.field(default_factory=_Identity)


class Dispatcher:
    def __init__(self, name: str, settings: Settings, mode: Mode, facts: ObjectStore) -> None:
        self.context = Context(name, settings, mode, facts)
        self._facts = facts
        self._pod_facts = facts.by_kind["Pod"]
        self.jobs = JobHandler(self.context)
        self._pods = PodHandler(self.context, self.jobs)
        self._objects = ObjectHandler(self.context, self.jobs, self._pods)
        self._recover()

    def _recover(self) -> None:
        by_kind = self._facts.by_kind
        for fact in list(by_kind[RUN].values()):
            self.jobs.recover(fact)
        for name, kind in KINDS.items():
            for fact in list(by_kind[name].values()):
                if name == "Pod":
                    self._pods.recover(fact)
                else:
                    self._objects.put(kind, fact, _DECODERS[name](fact.manifest), fact.manifest)
        for fact in by_kind[_USAGE].values():
            self.note_usage(msgspec.json.decode(fact.manifest, type=UsageSnapshot))

    def note_usage(self, snapshot: UsageSnapshot) -> None:
        if self.context.scheduler:
            self._facts.put(StoredObject(_USAGE, "", msgspec.json.encode(snapshot), self.context.stamp))
            self.context.scheduler.note_usage(snapshot)

    def put(self, event: Put, last_seen: int | None) -> None:
        """Raises InvalidInputError or msgspec.DecodeError for an object that cannot be read."""
        manifest = bytes(event.object)
        fact = self._likely_pod(manifest) if event.kind == "Pod" else None
        if fact and (
            manifest == fact.manifest or (fact.memo and self._pods.advance(fact, manifest, last_seen))
        ):
            fact.manifest, fact.stamp = manifest, self.context.stamp
            self._facts.changed[fact] = None
        else:
            self._put(event.kind, self._decode(event), manifest, last_seen)

    def delete(self, event: Delete, last_seen: int | None) -> None:
        """The object goes even if its last state cannot be read."""
        last_seen = event.last_seen if event.last_seen is not None else last_seen
        manifest = bytes(event.object)
        fact = self._likely_pod(manifest) if event.kind == "Pod" else None
        if fact and manifest == fact.manifest:
            self._retire("Pod", fact.uid, last_seen)
            return
        try:
            found = self._decode(event)
            # A connector that cannot prune a deleted pod sends only its identity.
            if isinstance(found, Pod) and found.spec.containers:
                self._put("Pod", found, manifest, last_seen)
        except (InvalidInputError, msgspec.DecodeError):
            self._retire(event.kind, _uid_of(event.object), last_seen)
            raise
        self._retire(event.kind, found.metadata.uid, last_seen)

    def note_seen(self, event: Put | Unreadable) -> None:
        """Keep the last readable state of an object that a list would otherwise retire."""
        uid = event.uid if isinstance(event, Unreadable) else _uid_of(event.object)
        fact = self._facts.by_kind[event.kind].get(uid) if event.kind in KINDS else None
        if fact and fact.stamp < self.context.stamp:
            fact.stamp = self.context.stamp
            self._facts.changed[fact] = None

    def retire_unlisted(self, kind: str, listed: OpenList) -> None:
        for fact in [fact for fact in self._facts.by_kind[kind].values() if fact.stamp < listed.began]:
            self._retire(kind, fact.uid, listed.last_seen)

    def _likely_pod(self, manifest: bytes) -> StoredObject | None:
        """A guess that spares decoding, of a pod that is not ahead of this event. Compare the manifests."""
        start = manifest.find(_UID) + len(_UID)
        fact = self._pod_facts.get(manifest[start : manifest.find(b'"', start)].decode("latin-1"))
        return fact if fact and fact.stamp < self.context.stamp else None

    def _decode(self, event: Put | Delete) -> KubeObject:
        decode = _DECODERS.get(event.kind)
        if decode is None:
            raise InvalidInputError(f"the kind {event.kind!r} is not one that this version watches")
        found: KubeObject = decode(event.object)
        if not found.metadata.uid:
            raise InvalidInputError(f"the {event.kind} has no UID")
        return found

    def _put(self, kind: str, found: KubeObject, manifest: bytes, last_seen: int | None) -> None:
        facts, stamp, uid = self._facts, self.context.stamp, found.metadata.uid
        fact = facts.by_kind[kind].get(uid)
        if fact is None:
            if facts.deleted_since(kind, uid, stamp):
                return
            fact = StoredObject(kind, uid, b"", stamp)
        elif fact.stamp >= stamp:
            return
        if manifest != fact.manifest:
            if not isinstance(found, Pod):
                if fact.manifest and _identity(fact.manifest) != _identity(manifest):
                    raise InvalidInputError(f"its UID is that of {_identity(fact.manifest).name!r}")
                self._objects.put(KINDS[kind], fact, found, manifest)
                fact.manifest = manifest
            elif not self._pods.is_stale(found):
                self._pods.put(fact, found, manifest, last_seen)
                fact.manifest = manifest
        if fact.manifest:
            fact.stamp = stamp
            facts.put(fact)

    def _retire(self, kind: str, uid: str, last_seen: int | None) -> None:
        stamp = self.context.stamp
        fact = self._facts.by_kind[kind].get(uid) if kind in KINDS else None
        if fact is None or fact.stamp > stamp:
            return
        if kind == "Pod":
            self._pods.delete(fact, last_seen)
        else:
            moment = self.context.cluster.now if last_seen is None else last_seen
            self._objects.delete(KINDS[kind], _DECODERS[kind](fact.manifest), moment)
        self._facts.delete(fact, stamp)


def _identity(manifest: bytes | msgspec.Raw) -> _Identity:
    return msgspec.json.decode(manifest, type=_Identified).metadata


def _uid_of(manifest: msgspec.Raw) -> str:
    try:
        return _identity(manifest).uid
    except (msgspec.DecodeError, UnicodeError):
        return ""
