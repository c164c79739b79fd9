"""Writes the JSON Schema of each message: `python -m streams.messages.schemas FOLDER`."""

import json
import sys
from pathlib import Path
from typing import Any

import msgspec

from streams.messages.controls import Control
from streams.messages.events import Event
from streams.messages.frames import Frame
from streams.messages.records import DeadLetter, Record
from streams.messages.tables import JobRow, NodeRow

MESSAGES: dict[str, Any] = {
    "frame": Frame,
    "scheduling-event": Event,
    "control": Control,
    "ledger-record": Record,
    "dead-letter": DeadLetter,
    "node-row": NodeRow,
    "job-row": JobRow,
}


def schema_text(name: str) -> str:
    schema = msgspec.json.schema(MESSAGES[name])
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}, indent=2) + "\n"


if __name__ == "__main__":
    for message in MESSAGES:
        Path(sys.argv[1], f"{message}.schema.json").write_text(schema_text(message))
