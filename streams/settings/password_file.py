"""Reads a password from the file that a setting names."""

from pathlib import Path

from streams.errors import InvalidInputError


def read_password(path: str, setting: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig").rstrip("\r\n")
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise InvalidInputError(f"cannot read {setting} {path}: {cause}") from None
