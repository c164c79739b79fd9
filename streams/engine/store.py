"""The `objects` table: last-write-wins facts, from which all other state is rebuilt.

A checkpoint is not atomic, so it is ordered to be right after any prefix. Changed facts come first,
each stamped with the event that it reflects; a deleted one stays as a stub. Then comes the cursor,
and only then the tombstones. After a crash, the frames past the cursor are applied again, and an
event is skipped if its object's fact is already ahead of it.
"""

import sys
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec

from streams.engine.outputs import TableWrite
from streams.errors import SlotstreamError
from streams.ledger.holding_reader import HoldingReader
from streams.messages.base import FormatVersion, Message, encode

Stamp = tuple[int, int, int]
"""An event's place in the stream: term, frame and index."""

RUN = "Run"
_CURSOR = "Cursor"
_NULL = msgspec.Raw(b"null")


class OpenList(Message):
    id: str
    began: Stamp
    last_seen: int
    """Up to when the previous state was known to hold."""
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


class EncodedObject(Message):
    v: FormatVersion
    stamp: Stamp
    object: msgspec.Raw
    """Null in the stub of a deleted object."""
    memo: msgspec.Raw


class StoredObject(msgspec.Struct, eq=False, gc=False):
    kind: str
    uid: str
    manifest: bytes
    stamp: Stamp
    memo: Any = None
    """What the engine derived and could not derive again. Raw JSON until its owner has read it."""
    stored: bool = False


_decode_fact = msgspec.json.Decoder(EncodedObject).decode


def read_cursor(cluster: str, facts: Iterable[tuple[str, bytes]]) -> Cursor:
    """The cursor among a cluster's stored facts."""
    key = f"{cluster}/{_CURSOR}/"
    return next((msgspec.json.decode(value, type=Cursor) for name, value in facts if name == key), Cursor())


class ObjectStore:
    def __init__(self, cluster: str, stored: Iterable[tuple[str, bytes]]) -> None:
        self._prefix = f"{cluster}/"
        self.cursor = Cursor()
        self.by_kind: defaultdict[str, dict[str, StoredObject]] = defaultdict(dict)
        self.changed: dict[StoredObject, None] = {}
        self._stubs: dict[tuple[str, str], Stamp] = {}
        self._unwritten_stubs: list[tuple[str, str]] = []
        self._written_cursor = b""
        holdings = HoldingReader()
        for key, value in stored:
            try:
                self._load(key, value, holdings)
            except msgspec.DecodeError as error:
                raise SlotstreamError(
                    f"cannot read the stored fact {key}: {error}; if a newer slotstream wrote it, upgrade"
                ) from None

    def _load(self, key: str, value: bytes, holdings: HoldingReader) -> None:
        kind, _, uid = key.removeprefix(self._prefix).partition("/")
        kind = sys.intern(kind)
        if kind == _CURSOR:
            self.cursor = msgspec.json.decode(value, type=Cursor)
            return
        stored = _decode_fact(value)
        if stored.object == _NULL:
            self._stubs[kind, uid] = stored.stamp
        else:
            memo: object = None
            if stored.memo != _NULL:
                # A pod's is read at once: so many raw ones would leave their memory as holes.
                memo = holdings.read(stored.memo, uid) if kind == "Pod" else stored.memo.copy()
            self.by_kind[kind][uid] = StoredObject(
                kind, uid, bytes(stored.object), stored.stamp, memo, stored=True
            )

    def deleted_since(self, kind: str, uid: str, stamp: Stamp) -> bool:
        return self._stubs.get((kind, uid), ()) >= stamp

    def put(self, fact: StoredObject) -> None:
        self.changed[fact] = None
        facts = self.by_kind[fact.kind]
        if facts.get(fact.uid) is not fact:
            fact.stored |= fact.uid in facts or bool(self._stubs.pop((fact.kind, fact.uid), None))
            facts[fact.uid] = fact

    def delete(self, fact: StoredObject, stamp: Stamp) -> None:
        self.by_kind[fact.kind].pop(fact.uid, None)
        self.changed.pop(fact, None)
        if fact.stored:
            self._stubs[fact.kind, fact.uid] = stamp
            self._unwritten_stubs.append((fact.kind, fact.uid))

    def clear(self, stamp: Stamp) -> None:
        for facts in self.by_kind.values():
            for fact in list(facts.values()):
                self.delete(fact, stamp)

    def writes(self) -> list[TableWrite]:
        prefix = self._prefix
        runs: list[TableWrite] = []
        others: list[TableWrite] = []
        for fact in self.changed:
            fact.stored = True
            memo = _NULL if fact.memo is None else msgspec.Raw(encode(fact.memo))
            value = encode(EncodedObject(1, fact.stamp, msgspec.Raw(fact.manifest), memo))
            # A run sums what its pods ended with, so it may be ahead of them but never behind.
            (runs if fact.kind == RUN else others).append((f"{prefix}{fact.kind}/{fact.uid}", value))
        for kind, uid in self._unwritten_stubs:
            if stamp := self._stubs.get((kind, uid)):
                others.append((f"{prefix}{kind}/{uid}", encode(EncodedObject(1, stamp, _NULL, _NULL))))
        self.changed, self._unwritten_stubs = {}, []
        writes = runs + others
        cursor = encode(self.cursor)
        if cursor != self._written_cursor:
            writes.append((f"{prefix}{_CURSOR}/", cursor))
            self._written_cursor = cursor
        reached = (self.cursor.term, self.cursor.sequence + 1)
        writes += [(f"{prefix}{kind}/{uid}", None) for (kind, uid), at in self._stubs.items() if at < reached]
        self._stubs = {key: at for key, at in self._stubs.items() if at >= reached}
        return writes


def read_memo(fact: StoredObject, shape: Any) -> Any:
    """A fact's memo, decoded on first use."""
    if isinstance(fact.memo, msgspec.Raw):
        fact.memo = msgspec.json.decode(fact.memo, type=shape)
    return fact.memo
