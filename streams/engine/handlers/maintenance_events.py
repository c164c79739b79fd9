"""Announces each change to a Node's maintenance annotation."""

from collections.abc import Mapping

from streams.engine.context import Context
from streams.errors import InvalidInputError
from streams.kube.controls import MAINTENANCE, MAINTENANCE_NOTE, read_note, read_window
from streams.timestamps import format_time


def announce_maintenance(
    context: Context, node: str, before: Mapping[str, str], annotations: Mapping[str, str]
) -> None:
    """`before` are the Node's annotations until now."""
    noted = annotations.get(MAINTENANCE_NOTE) != before.get(MAINTENANCE_NOTE)
    if annotations.get(MAINTENANCE) == before.get(MAINTENANCE) and not noted:
        return
    emit, key = context.recorder.emit_maintenance, "{}.{}.{}".format(*context.stamp)
    try:
        window = read_window(annotations)
    except InvalidInputError as error:
        emit(node, key, phase="malformed", reason=f"{MAINTENANCE} is ignored: {error}")
        return
    if window and window.end > context.cluster.now:
        times = {"start": format_time(window.start), "end": format_time(window.end)}
        emit(node, key, phase="planned", author=window.author, reason=window.reason, **times)
    elif before.get(MAINTENANCE):
        note = read_note(annotations.get(MAINTENANCE_NOTE)) if noted else None
        emit(
            node,
            key,
            phase="cancelled",
            author=note.author if note else "",
            reason=note.reason if note else "",
        )
