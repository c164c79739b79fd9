"""Child processes, free ports and scratch folders."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self, TypeVar

from streams.errors import SlotstreamError

T = TypeVar("T")
_TMPFS = Path("/dev/shm")
_TMPFS_BYTES_NEEDED = 1 << 30


def free_ports(count: int) -> list[int]:
    """Distinct loopback ports that nothing listens on."""
    with ExitStack() as held:
        listeners = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


@contextmanager
def scratch_folder(name: str) -> Iterator[Path]:
    """A private folder that is removed afterwards; on tmpfs where that has room."""
    roomy = os.access(_TMPFS, os.W_OK) and shutil.disk_usage(_TMPFS).free > _TMPFS_BYTES_NEEDED
    with tempfile.TemporaryDirectory(prefix=f"slotstream-{name}-", dir=_TMPFS if roomy else None) as folder:
        yield Path(folder)


def wait_until(probe: Callable[[], T | None], what: str, seconds: float = 120) -> T:
    """Poll until the probe returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds:g} s for {what}")
        time.sleep(0.05)
    return found


class Process:
    """A child that logs to a file and can be started again. As a context manager, it runs for the block."""

    def __init__(
        self, name: str, command: Sequence[str | Path], folder: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.name = name
        self.log = folder / f"{name}.log"
        self._command = command
        self._env = {**os.environ, **(env or {})}
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def pid(self) -> int:
        assert self._child is not None
        return self._child.pid

    @property
    def status(self) -> int | None:
        """None while the child runs."""
        assert self._child is not None
        return self._child.poll()

    def start(self) -> None:
        with self.log.open("ab") as log:
            self._child = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self._env
            )

    def check(self) -> None:
        """Raise, with the end of the log, if the child has exited."""
        if self._child is not None and self._child.poll() is not None:
            tail = self.log.read_text(errors="replace")[-2000:]
            raise SlotstreamError(f"{self.name} exited with status {self._child.returncode}:\n{tail}")

    def wait_until(self, probe: Callable[[], T | None], what: str = "", seconds: float = 120) -> T:
        """Like `wait_until`, but gives up at once if the child exits."""

        def probe_while_running() -> T | None:
            self.check()
            return probe()

        return wait_until(probe_while_running, what or f"{self.name} to be ready", seconds)

    def stop(self, seconds: float = 30) -> int:
        """Ask the child to end, kill it if it does not, and return its status."""
        assert self._child is not None
        self._child.terminate()
        try:
            return self._child.wait(seconds)
        except subprocess.TimeoutExpired:
            self.kill()
            return self._child.returncode

    def kill(self) -> None:
        if self._child is not None:
            self._child.kill()
            self._child.wait()
