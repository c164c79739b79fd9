"""Reads the token, or another secret, that a process is given."""

import json
import os
import re
from pathlib import Path

from streams.errors import InvalidInputError
from streams.settings.http import HttpSettings

TOKEN_VARIABLE = "SLOTSTREAM_HTTP_TOKEN"
_WORD = re.compile(r"[!-~]{1,4096}")


def read_token(settings: HttpSettings) -> str | None:
    """Read the bearer token from the environment, else from `http.tokenFile`. None if there is none."""
    if token := os.environ.get(TOKEN_VARIABLE):
        return _one_word(token, TOKEN_VARIABLE)
    return None if settings.token_file is None else read_secret(settings.token_file, "the token file")


def read_secret(path: str, what: str) -> str:
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise InvalidInputError(f"cannot read {what} {path}: {error.strerror}") from None
    return _one_word(content.decode(json.detect_encoding(content), "replace"), f"{what} {path}")


def _one_word(text: str, source: str) -> str:
    if not _WORD.fullmatch(text := text.strip()):
        raise InvalidInputError(f"{source} must hold one word of 1 to 4,096 ASCII characters")
    return text
