"""Opens a recording, compressed or not, and picks its reader."""

import io
import json
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, cast

from xopen import xopen

from streams.errors import InvalidInputError
from streams.replay.recordings.json_documents import JsonDocuments
from streams.replay.recordings.pieces import Broken, Piece
from streams.replay.recordings.yaml_documents import yaml_documents

STANDARD_INPUT = "-"
_LONGEST_READ = 1024 * 1024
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
        if self._raw is None or self.size is None:
            return 0
        return self.size if self._raw.closed else self._raw.tell()

    def pieces(self) -> Iterator[Piece]:
        lines = self._read_lines()
        first: deque[str] = deque()
        is_json = _starts_as_json(lines, first)

        def readline() -> str:
            return first.popleft() if first else next(lines, "")

        yield from JsonDocuments(readline) if is_json else yaml_documents(readline)
        if self._damage:
            yield Broken(self._lines + 1, f"the rest of the file cannot be read: {self._damage}")

    def _read_lines(self) -> Iterator[str]:
        """A very long line comes in several parts."""
        with ExitStack() as stack:
            if self._path == STANDARD_INPUT:
                self._raw = sys.stdin.buffer
            else:
                self._raw = stack.enter_context(open(self._path, "rb"))
            try:
                content = io.BufferedReader(cast(io.RawIOBase, xopen(self._raw, "rb", threads=0)))
                encoding = json.detect_encoding(content.peek(4))
                # A byte that is not text then spoils one object at most.
                text = io.TextIOWrapper(content, encoding, errors="surrogateescape")
                while line := text.readline(_LONGEST_READ):
                    self._lines += line.endswith("\n")
                    yield line
            except Exception as error:  # Each decompressor has errors of its own.
                self._damage = str(error)


def _starts_as_json(lines: Iterator[str], seen: deque[str]) -> bool:
    """Looks past a damaged first line or a warning from kubectl. The lines read are left in `seen`."""
    blank = True
    for line in lines:
        seen.append(line)
        if (line.lstrip() if blank else line).startswith(("{", "[")):
            return True
        blank = blank and line.isspace()
        if line.startswith("---") or (not blank and len(seen) >= _LINES_THAT_DECIDE):
            break
    return False
