"""Writes frames as the JSON Lines that `replay` reads."""

import logging
from typing import BinaryIO

import msgspec

from streams.kube.kinds import KINDS
from streams.kubetypes.meta import KubeObject
from streams.messages.base import encode
from streams.messages.frames import Delete, Frame, ListBegin, ListEnd, Put, Unreadable
from streams.timestamps import SECOND, format_time

log = logging.getLogger(__name__)
_CLOCK_LINE_GAP = 10 * SECOND
_decode_identity = msgspec.json.Decoder(KubeObject).decode


class Recorder:
    """Writes the changes in each frame as lines.

    A recording does not mark where a list begins and ends, so the recorder keeps every object and writes what a
    new list changed.
    """

    def __init__(self, out: BinaryIO) -> None:
        self.changes = 0
        self.listed = False
        """Whether the file holds the whole cluster yet."""
        self._out = out
        self._objects: dict[str, dict[str, bytes]] = {name: {} for name in KINDS}
        self._unlisted: dict[str, set[str]] = {name: set() for name in KINDS}
        self._time = self._written = self._healthy = 0

    def write(self, frame: Frame) -> None:
        # The first lists share one time, so that a replay does not schedule on half a cluster.
        if self.listed or not self._time:
            self._time = frame.time
        for event in frame.events:
            match event:
                case Put(kind, pruned):
                    self._put(kind, bytes(pruned))
                case Delete(kind, pruned, last_seen):
                    self._objects[kind].pop(_uid(bytes(pruned)), None)
                    self._line("DELETED", kind, bytes(pruned), last_seen)
                case Unreadable(kind, uid, cause):
                    self._unlisted[kind].discard(uid)
                    log.warning("not recorded: %s", cause)
                case ListBegin(kind):
                    self._unlisted[kind] = set(self._objects[kind])
                case ListEnd(kind):
                    self._retire(kind)
                    self.listed |= kind == "Pod"
        self._healthy = frame.healthy
        if self._healthy >= self._written + _CLOCK_LINE_GAP:
            self.write_clock()
        if frame.events:
            self._out.flush()

    def write_clock(self) -> None:
        """Write a line with only a time. It is the healthy time, because a replay bills up to it."""
        if self._healthy > self._written:
            self._written = self._healthy
            self._out.write(encode({"time": format_time(self._healthy)}) + b"\n")
            self._out.flush()

    def _put(self, kind: str, pruned: bytes) -> None:
        uid = _uid(pruned)
        self._unlisted[kind].discard(uid)
        before = self._objects[kind].get(uid)
        if pruned != before:
            self._objects[kind][uid] = pruned
            self._line("MODIFIED" if before else "ADDED", kind, pruned)

    def _retire(self, kind: str) -> None:
        for uid in sorted(self._unlisted[kind]):
            self._line("DELETED", kind, self._objects[kind].pop(uid), self._healthy or self._written)

    def _line(self, change: str, name: str, pruned: bytes, last_seen: int | None = None) -> None:
        extra = {"lastSeen": format_time(last_seen)} if last_seen else {}
        kind = KINDS[name]
        header = {"apiVersion": f"{kind.group}/{kind.versions[0]}".lstrip("/"), "kind": kind.kind}
        manifest = header | msgspec.json.decode(pruned)
        self._out.write(
            encode({"type": change, "time": format_time(self._time), **extra, "object": manifest}) + b"\n"
        )
        self._written = self._time
        self.changes += 1


def _uid(pruned: bytes) -> str:
    return _decode_identity(pruned).metadata.uid
