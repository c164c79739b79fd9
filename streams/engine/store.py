"""The `objects` table: the latest state of each object, from which all other state is rebuilt.

A checkpoint writes changed objects, then the stream position (the cursor), then deletions. A crash at any
point is safe: the frames after the cursor are applied again, and each row has the stamp of the event that it
reflects, so an event that a row already includes is skipped. For the same reason a deleted object stays as a
stub, with its stamp, until the cursor has passed it.
"""

import sys
from collections import defaultdict
from collections.abc import Container, Iterable
from typing import Any

import msgspec

from streams.engine.outputs import TableWrite
from streams.errors import SlotstreamError
from streams.ledger.state_reader import AllocationStateReader
from streams.messages.base import FormatVersion, Message, encode

Stamp = tuple[int, int, int]
"""An event's place in the stream: term, frame and index."""

RUN = "Run"
USAGE = "Usage"
DEADLINES = "Deadlines"
POLICY = "Policy"
IDENTIFYING_NAMESPACE = "kube-system"
_CURSOR = "Cursor"
_NULL = msgspec.Raw(b"null")


class OpenList(Message):
    """A list whose end has not arrived yet."""

    id: str
    began: Stamp
    last_seen: int
    """The time up to which the state before this list is known to be right."""
    count: int = 0


class Cursor(Message):
    """Where the engine stands in its cluster's stream."""

    v: FormatVersion = 1
    term: int = 0
    sequence: int = 0
    time: int = 0
    healthy: int = 0
    live: bool = False
    synced: bool = False
    versions: dict[str, str] = {}
    watched: list[str] = []
    """The kinds that the cluster serves, also while they have no version because they are being listed."""
    lists: dict[str, OpenList] = {}
    relist_cause: str = ""
    """Set from the loss of frames until pods have been listed again."""
    cluster_uid: str = ""
    """As the connector's frames give it."""
    unavailable: dict[str, str] = {}
    """The kinds that the connector cannot read, each with the cause."""


class EncodedObject(Message):
    """A row of the table."""

    v: FormatVersion
    stamp: Stamp
    object: msgspec.Raw
    """Null in the stub of a deleted object."""
    memo: msgspec.Raw


class StoredObject(msgspec.Struct, eq=False, gc=False):
    """A row in memory: a watched object, a job's run, the usage snapshot, the policy or the deadlines."""

    kind: str
    uid: str
    manifest: bytes
    stamp: Stamp
    memo: Any = None
    """What the manifest cannot tell: a pod's AllocationState, a node's NodeMemo, or a JobRun.

    It is raw JSON until `read_memo` decodes it.
    """
    written: bool = False
    """Whether the table has it, so that its deletion needs a tombstone."""


_decode_object = msgspec.json.Decoder(EncodedObject).decode


def read_cursor(cluster: str, rows: Iterable[tuple[str, bytes]]) -> Cursor:
    """Find the cursor among a cluster's stored rows. If it has no cluster UID, the stored Namespace gives it."""
    cursor, uid = Cursor(), ""
    for key, value in rows:
        kind, _, name = key.removeprefix(f"{cluster}/").partition("/")
        if kind == _CURSOR:
            cursor = msgspec.json.decode(value, type=Cursor)
        elif kind == "Namespace":
            namespace = msgspec.json.decode(_decode_object(value).object)
            uid = name if namespace and namespace["metadata"].get("name") == IDENTIFYING_NAMESPACE else uid
    cursor.cluster_uid = cursor.cluster_uid or uid
    return cursor


def read_row(key: str, value: bytes | None) -> tuple[str, str, EncodedObject | None]:
    """Return a row's kind and UID, and its object unless that is deleted. The cursor has none."""
    _, kind, uid = key.split("/", 2)
    row = _decode_object(value) if value and kind != _CURSOR else None
    return kind, uid, row if row and row.object != _NULL else None


def rename_row(key: str, value: bytes, old: str, new: str) -> TableWrite:
    """Return a stored row as it would be under another cluster name."""
    kind, _, uid = key.removeprefix(f"{old}/").partition("/")
    if kind in ("Pod", "Node"):
        row = _decode_object(value)
        # These memos hold ledger records. Users' text cannot match, because its quotes are escaped.
        row.memo = msgspec.Raw(
            bytes(row.memo).replace(b'"cluster":' + encode(old), b'"cluster":' + encode(new))
        )
        value = encode(row)
    return f"{new}/{kind}/{uid}", value


class ObjectStore:
    def __init__(self, cluster: str, rows: Iterable[tuple[str, bytes]]) -> None:
        self._prefix = f"{cluster}/"
        self.cursor = Cursor()
        self.by_kind: defaultdict[str, dict[str, StoredObject]] = defaultdict(dict)
        self.changed: dict[StoredObject, None] = {}
        self._stubs: dict[tuple[str, str], Stamp] = {}
        self._unwritten_stubs: list[tuple[str, str]] = []
        self._written_cursor = b""
        reader = AllocationStateReader()
        for key, value in rows:
            try:
                self._load(key, value, reader)
            except msgspec.DecodeError as error:
                raise SlotstreamError(
                    f"cannot read the stored object {key}: {error}; if a newer slotstream wrote it, upgrade"
                ) from None

    def _load(self, key: str, value: bytes, reader: AllocationStateReader) -> None:
        kind, _, uid = key.removeprefix(self._prefix).partition("/")
        kind = sys.intern(kind)
        if kind == _CURSOR:
            self.cursor = msgspec.json.decode(value, type=Cursor)
            return
        encoded = _decode_object(value)
        if encoded.object == _NULL:
            self._stubs[kind, uid] = encoded.stamp
        else:
            memo: object = None
            if encoded.memo != _NULL:
                # Pods are decoded now: freeing so many raw memos later would fragment the heap.
                memo = reader.read(encoded.memo, uid) if kind == "Pod" else encoded.memo.copy()
            self.by_kind[kind][uid] = StoredObject(
                kind, uid, bytes(encoded.object), encoded.stamp, memo, written=True
            )

    def deleted_since(self, kind: str, uid: str, stamp: Stamp) -> bool:
        """Whether the object was deleted by this event or a later one."""
        return self._stubs.get((kind, uid), ()) >= stamp

    def put(self, stored: StoredObject) -> None:
        self.changed[stored] = None
        of_kind = self.by_kind[stored.kind]
        if of_kind.get(stored.uid) is not stored:
            stored.written |= stored.uid in of_kind or bool(self._stubs.pop((stored.kind, stored.uid), None))
            of_kind[stored.uid] = stored

    def delete(self, stored: StoredObject, stamp: Stamp) -> None:
        self.by_kind[stored.kind].pop(stored.uid, None)
        self.changed.pop(stored, None)
        if stored.written:
            self._stubs[stored.kind, stored.uid] = stamp
            self._unwritten_stubs.append((stored.kind, stored.uid))

    def clear(self, stamp: Stamp, keep: Container[str] = ()) -> None:
        """Delete the objects of all kinds but those in `keep`."""
        for kind, of_kind in self.by_kind.items():
            for stored in [] if kind in keep else list(of_kind.values()):
                self.delete(stored, stamp)

    def writes(self) -> list[TableWrite]:
        """Return the changes since the last call, in the order in which they must be written."""
        prefix = self._prefix
        runs: list[TableWrite] = []
        others: list[TableWrite] = []
        policy: list[TableWrite] = []
        # Runs go first: a pod's end is not applied again once its row is written, so its run must have it.
        # The policy follows the cursor, or frames from before a change could be applied again under it.
        groups = {RUN: runs, POLICY: policy}
        for stored in self.changed:
            stored.written = True
            memo = _NULL if stored.memo is None else msgspec.Raw(encode(stored.memo))
            value = encode(EncodedObject(1, stored.stamp, msgspec.Raw(stored.manifest), memo))
            groups.get(stored.kind, others).append((f"{prefix}{stored.kind}/{stored.uid}", value))
        for kind, uid in self._unwritten_stubs:
            if stamp := self._stubs.get((kind, uid)):
                others.append((f"{prefix}{kind}/{uid}", encode(EncodedObject(1, stamp, _NULL, _NULL))))
        self.changed, self._unwritten_stubs = {}, []
        writes = runs + others
        cursor = encode(self.cursor)
        if cursor != self._written_cursor:
            writes.append((f"{prefix}{_CURSOR}/", cursor))
            self._written_cursor = cursor
        writes += policy
        reached = (self.cursor.term, self.cursor.sequence + 1)
        writes += [(f"{prefix}{kind}/{uid}", None) for (kind, uid), at in self._stubs.items() if at < reached]
        self._stubs = {key: at for key, at in self._stubs.items() if at >= reached}
        return writes


def read_memo(stored: StoredObject, shape: Any) -> Any:
    """Return an object's memo, decoding it on first use."""
    if isinstance(stored.memo, msgspec.Raw):
        stored.memo = msgspec.json.decode(stored.memo, type=shape)
    return stored.memo
