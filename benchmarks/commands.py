"""The CPU time of `slotstream usage` on the demo, against the last release.

Both versions read copies of one folder, which the release's `demo` fills, and both are compiled beforehand.
"""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import isclose
from pathlib import Path
from statistics import mean, median

import psutil

from benchmarks.release import CHECKOUT, environment, unpack_release
from benchmarks.report import Result, show

# What `run` and `demo --serve` do for a reader, without a cluster to watch or another week to generate.
_HOLDER = """
import asyncio, pathlib, sys
from streams.api import Health, serve
from streams.settings import Settings
from streams.warehouse import open_warehouse

async def hold():
    with open_warehouse(pathlib.Path(sys.argv[1]), None, Settings(), write=True) as warehouse:
        async with serve(warehouse, Settings(), "127.0.0.1:0", Health()) as url:
            print(url, flush=True)
            await asyncio.to_thread(sys.stdin.read)

asyncio.run(hold())
"""


@dataclass(frozen=True)
class _Version:
    variables: dict[str, str]
    data: Path

    def run(self, *arguments: str | Path) -> bytes:
        command = [sys.executable, "-m", "streams", *arguments]
        return subprocess.run(command, env=self.variables, capture_output=True, check=True).stdout

    def gpu_hours(self) -> dict[str, float]:
        rows = json.loads(self.run("usage", "-o", "json", "--data", self.data))
        return {row["key"]: row["gpuHours"] for row in rows}

    @contextmanager
    def held(self) -> Iterator[tuple[psutil.Process, str]]:
        """Yield a process that holds the folder, and its URL."""
        command = [sys.executable, "-c", _HOLDER, self.data]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=self.variables, text=True, **pipes) as process:
            yield psutil.Process(process.pid), process.stdout.readline().strip()


@dataclass(frozen=True)
class _Way:
    version: _Version
    options: tuple[str | Path, ...]
    holder: psutil.Process | None = None

    def milliseconds(self) -> tuple[float, float]:
        """Run `usage` once, and return the CPU time of the command and of the holder."""
        before = self._spent()
        self.version.run("usage", *self.options)
        own, holder = (1000 * (later - earlier) for earlier, later in zip(before, self._spent(), strict=True))
        return own, holder

    def _spent(self) -> tuple[float, float]:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return children.ru_utime + children.ru_stime, sum(self.holder.cpu_times()[:2]) if self.holder else 0


def _in_turns(rounds: int, *ways: _Way) -> list[tuple[float, float]]:
    """Return each way's CPU time, without the holder's and with it. A first round warms the caches."""
    _, *measured = ([way.milliseconds() for way in ways] for _ in range(rounds + 1))
    figures = []
    for runs in zip(*measured, strict=True):
        own, holder = zip(*runs, strict=True)
        # The holder's time comes in ticks of 10 ms, which only a mean resolves.
        figures.append((median(own), median(own) + mean(holder)))
    return figures


def _check_alike(ours: _Version, release: _Version) -> None:
    found, expected = ours.gpu_hours(), release.gpu_hours()
    if (
        not expected
        or found.keys() != expected.keys()
        or not all(isclose(found[k], expected[k]) for k in found)
    ):
        raise SystemExit(f"the versions disagree: {found} against {expected}")


def measure(folder: Path, rounds: int) -> list[Result]:
    release = _Version(environment(unpack_release(folder / "release")), folder / "release-data")
    ours = _Version(environment(CHECKOUT), folder / "data")
    release.run("demo", "--data", release.data)
    shutil.copytree(release.data, ours.data, symlinks=True)
    # This also migrates our copy.
    _check_alike(ours, release)
    (free, _), (peer_free, _) = _in_turns(
        rounds, *(_Way(each, ("--data", each.data)) for each in (ours, release))
    )
    with ours.held() as (holder, url), release.held() as (peer_holder, _):
        _check_alike(ours, release)
        held, server, peer = _in_turns(
            rounds,
            _Way(ours, ("--data", ours.data), holder),
            _Way(ours, ("--server", url), holder),
            _Way(release, ("--data", release.data), peer_holder),
        )
    # The release has no --server, so its held folder is the peer of both.
    return [
        Result("usage, free folder", free, peer_free, "CPU ms"),
        Result("usage, held folder", held[0], peer[0], "CPU ms"),
        Result("usage, held folder, with the holder's CPU", held[1], peer[1], "CPU ms"),
        Result("usage --server", server[0], peer[0], "CPU ms"),
        Result("usage --server, with the server's CPU", server[1], peer[1], "CPU ms"),
        Result("usage, held folder, against the release's free one", held[0], peer_free, "CPU ms"),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=11)
    with tempfile.TemporaryDirectory(prefix="slotstream-commands-") as scratch:
        show(measure(Path(scratch), parser.parse_args().rounds))
