"""Opens a recording, compressed or not, and picks its reader."""

import io
import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import BinaryIO, cast

from xopen import xopen

from streams.errors import InvalidInputError
from streams.replay.recordings.json_documents import json_documents
from streams.replay.recordings.pieces import Line, ParseFailure, Piece
from streams.replay.recordings.yaml_documents import yaml_documents

STANDARD_INPUT = "-"
_LONGEST_READ = 256 * 1024
_LINES_THAT_DECIDE = 20


class RecordingFile:
    def __init__(self, path: str) -> None:
        self._path = path
        self.name = "standard input" if path == STANDARD_INPUT else path
        self.size: int | None = None
        """Unknown for a pipe."""
        self._raw: BinaryIO | None = None
        self._lines = 0
        self._damage = ""
        if path != STANDARD_INPUT:
            if not Path(path).exists() or Path(path).is_dir():
                raise InvalidInputError(f"cannot read {path}: there is no such file")
            self.size = Path(path).stat().st_size if Path(path).is_file() else None

    @property
    def position(self) -> int:
        """How many bytes have been read, for the progress bar."""
        if self._raw is None or self.size is None:
            return 0
        return self.size if self._raw.closed else self._raw.tell()

    def pieces(self) -> Iterator[Piece]:
        lines = self._read_lines()
        first: list[Line] = []
        read = json_documents if _starts_as_json(lines, first) else yaml_documents
        yield from read(chain(first, lines))
        if self._damage:
            yield ParseFailure(self._lines + 1, f"the rest of the file cannot be read: {self._damage}")

    def _read_lines(self) -> Iterator[Line]:
        with ExitStack() as stack:
            if self._path == STANDARD_INPUT:
                self._raw = sys.stdin.buffer
            else:
                self._raw = stack.enter_context(open(self._path, "rb"))
            try:
                content = io.BufferedReader(cast(io.RawIOBase, xopen(self._raw, "rb", threads=0)))
                encoding = json.detect_encoding(content.peek(4))
                # A byte that is not text then spoils only its own line or document.
                text = io.TextIOWrapper(content, encoding, errors="surrogateescape")
                while line := text.readline(_LONGEST_READ):
                    # Files joined with `cat` carry byte order marks in the middle.
                    yield Line(self._lines + 1, line.lstrip("\ufeff"))
                    self._lines += line.endswith("\n")
            except Exception as error:  # Each decompressor has errors of its own.
                self._damage = str(error)


def _starts_as_json(lines: Iterator[Line], seen: list[Line]) -> bool:
    """Tell JSON from YAML, and leave the lines read in `seen`.

    It looks past a damaged first line or a warning from kubectl.
    """
    blank = True
    for number, line in lines:
        seen.append(Line(number, line))
        if (line.lstrip() if blank else line).startswith(("{", "[")):
            return True
        blank = blank and line.isspace()
        if line.startswith("---") or (not blank and len(seen) >= _LINES_THAT_DECIDE):
            break
    return False
