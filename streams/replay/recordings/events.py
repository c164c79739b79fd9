"""Turns parsed documents into events. A document is a watch event, an object, a list of either, or a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from streams.errors import InvalidInputError
from streams.kube.kinds import KINDS, kind_of
from streams.kube.pruning import Pruner
from streams.messages.frames import Delete, Put
from streams.replay.recordings.files import RecordingFile
from streams.replay.recordings.pieces import NOT_TEXT, TOO_DEEP, Document, Item, ParseFailure
from streams.timestamps import parse_time

# Times at which something has happened, as opposed to deadlines.
_PAST_TIMES = {"startTime", "startedAt", "finishedAt", "completionTime"} | {
    f"last{what}Time" for what in ("Transition", "Heartbeat", "Probe", "Update")
}
_STATUS_DEPTH = 5
_SPELLINGS = {kind.kind.lower(): kind.kind for kind in KINDS.values()}


class RecordedEvent(NamedTuple):
    place: str
    event: Put | Delete | None
    time: int
    """When it was seen if `timed`, else the newest timestamp in the object, else 0."""
    timed: bool
    watched: bool
    """True for a watch event or a line with only a time, False for an object of a snapshot."""


class Rejected(NamedTuple):
    """Input that is set aside, and why."""

    place: str
    cause: str


def read_events(file: RecordingFile, pruner: Pruner) -> Iterator[RecordedEvent | Rejected]:
    kindless: list[tuple[str, Any]] = []
    count = 0
    for piece in file.pieces():
        place = f"{file.name} line {piece.line}"
        match piece:
            case ParseFailure():
                yield Rejected(place, piece.cause)
                for item_place, value in kindless:
                    yield from _read(item_place, value, {}, pruner)
                kindless, count = [], 0
            case Item():
                count += 1
                place = f"{place} item {count}"
                if "kind" in piece.head or _names_itself(piece.value):
                    yield from _read(place, piece.value, piece.head, pruner)
                else:
                    # With sorted keys, a typed list says what it holds only after its items.
                    kindless.append((place, piece.value))
            case Document():
                for item_place, value in kindless:
                    yield from _read(item_place, value, piece.value, pruner)
                kindless, count = [], 0
                yield from _read(place, piece.value, {}, pruner)


def _names_itself(value: Any) -> bool:
    """Whether an item can be read without knowing the kind of its list."""
    return not isinstance(value, dict) or "kind" in value or "metadata" not in value


def _read(place: str, value: Any, parent: Any, pruner: Pruner) -> Iterator[RecordedEvent | Rejected]:
    try:
        if not isinstance(value, dict):
            raise InvalidInputError("it is not a Kubernetes object or a watch event")
        if "kind" not in value and ("type" in value or "object" in value or "time" in value):
            yield from _watch_event(place, value, pruner)
        elif (items := _items_of(value)) is not None:
            for count, item in enumerate(items, 1):
                yield from _read(f"{place} item {count}", item, value, pruner)
        elif event := _event(Put, value, parent, pruner):
            yield RecordedEvent(place, event, _newest_time(value), timed=False, watched=False)
    except InvalidInputError as error:
        yield Rejected(place, str(error))
    except UnicodeError:
        yield Rejected(place, NOT_TEXT)
    except RecursionError:
        yield Rejected(place, TOO_DEEP)


def _items_of(value: dict[str, Any]) -> list[Any] | None:
    if "items" not in value or not str(value.get("kind", "List")).endswith("List"):
        return None
    if not isinstance(items := value["items"] or [], list):
        raise InvalidInputError("`items` is not a list")
    return items


def _watch_event(place: str, line: dict[str, Any], pruner: Pruner) -> Iterator[RecordedEvent]:
    time = _time(line, "time")
    change, manifest = line.get("type"), line.get("object")
    if change == "BOOKMARK" or line.keys() == {"time"}:
        manifests: list[Any] = []
    elif change == "ERROR":
        raise InvalidInputError("the watch failed here, so events may be missing")
    elif change not in ("ADDED", "MODIFIED", "DELETED"):
        raise InvalidInputError("`type` is not ADDED, MODIFIED or DELETED")
    elif not isinstance(manifest, dict):
        raise InvalidInputError("`object` is missing or not an object")
    else:
        items = _items_of(manifest)
        manifests = [manifest] if items is None else items
    last_seen = _time(line, "lastSeen")
    for each in manifests:
        if event := _event(Delete if change == "DELETED" else Put, each, manifest, pruner):
            if isinstance(event, Delete):
                event.last_seen = last_seen
            yield RecordedEvent(
                place, event, _newest_time(each) if time is None else time, time is not None, True
            )
        elif time is not None:
            yield RecordedEvent(place, None, time, timed=True, watched=True)
    if not manifests and time is not None:
        yield RecordedEvent(place, None, time, timed=True, watched=True)


def _time(line: dict[str, Any], key: str) -> int | None:
    if (text := line.get(key)) is None:
        return None
    if not isinstance(text, str) or len(text) > 64:
        raise InvalidInputError(f"`{key}` is not an RFC 3339 time such as 2026-03-01T09:00:00Z")
    return parse_time(text)


def _event(shape: type[Put | Delete], manifest: Any, parent: Any, pruner: Pruner) -> Put | Delete | None:
    """Prune a manifest into a Put or a Delete. Return None for a kind that is not watched."""
    if not isinstance(manifest, dict):
        raise InvalidInputError("it is not a Kubernetes object")
    name, api_version = manifest.get("kind"), manifest.get("apiVersion")
    if not name and isinstance(parent, dict) and str(parent.get("kind")).endswith("List"):
        name, api_version = parent["kind"].removesuffix("List"), parent.get("apiVersion")
    if not name or not isinstance(name, str) or not isinstance(api_version, str | None):
        raise InvalidInputError("the object has no `kind`, or no valid `apiVersion`")
    kind = kind_of(api_version or "", name)
    if kind is None and (
        not (name.isascii() and name.isalnum()) or _SPELLINGS.get(name.lower(), name) != name
    ):
        raise InvalidInputError(f"the kind {name[:40]!r} is misspelt")
    return shape(kind.name, msgspec.Raw(pruner.prune(kind, manifest))) if kind else None


def _newest_time(manifest: dict[str, Any]) -> int:
    """Return the newest past timestamp in an object, or 0."""
    metadata = manifest["metadata"]
    texts = [metadata.get("creationTimestamp")]
    if isinstance(writes := metadata.get("managedFields"), list):
        texts += [write.get("time") for write in writes if isinstance(write, dict)]
    level = [manifest.get("status")]
    for _ in range(_STATUS_DEPTH):
        fields = [field for each in level if isinstance(each, dict) for field in each.items()]
        texts += [value for key, value in fields if key in _PAST_TIMES]
        level = [each for _, value in fields for each in (value if isinstance(value, list) else [value])]
    return max((_instant(text) for text in texts if isinstance(text, str)), default=0)


def _instant(text: str) -> int:
    try:
        return parse_time(text)
    except InvalidInputError:
        return 0  # The engine reports a bad time in a field that it uses.
