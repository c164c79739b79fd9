"""What all messages share."""

from typing import Annotated, Literal

import msgspec

from streams.timestamps import LATEST

Mode = Literal["observe", "shadow", "bind"]
FormatVersion = Literal[1]
Instant = Annotated[int, msgspec.Meta(ge=0, lt=LATEST, description="Milliseconds since the Unix epoch")]
Amount = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class Message(msgspec.Struct, rename="camel", gc=False):
    """Fields are camelCase on the wire. Readers ignore the ones they do not know."""


encode = msgspec.json.Encoder().encode
