"""Disks and clocks that only the experiment's own processes see."""

import asyncio
import os
import shutil
import subprocess
import sys
import time
from contextlib import asynccontextmanager, contextmanager
from email.utils import parsedate_to_datetime

import aiohttp

from tools.stack.programs import libfaketime

_OUTER_MOUNTS = "SLOTSTREAM_CHAOS_OUTER_MOUNTS"
_DISK_BYTES = 4 << 30


def enter_private_mounts():
    """Starts this program again in a mount namespace of its own, unless it is in one."""
    if not _has_private_mounts():
        unshare = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
        os.execvpe("unshare", [*unshare, *sys.orig_argv], os.environ | {_OUTER_MOUNTS: _mounts()})
    # libfaketime leaves files there when its process is killed.
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/dev/shm"], check=True)


def _has_private_mounts():
    return os.environ.get(_OUTER_MOUNTS, _mounts()) != _mounts()


def _mounts():
    return os.readlink("/proc/self/ns/mnt")


@contextmanager
def disk(folder):
    """A new folder that is a file system of its own."""
    assert _has_private_mounts(), "call enter_private_mounts first"
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={_DISK_BYTES}", "tmpfs", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@asynccontextmanager
async def full(folder, spare=0):
    """The disk shrinks to what it holds and `spare` bytes, and again whenever something is deleted."""
    assert _has_private_mounts() and folder.is_mount()

    def resize(size):
        return subprocess.run(["mount", "-o", f"remount,size={size}", folder], capture_output=True)

    async def keep_full():
        while not over.is_set():
            if (usage := shutil.disk_usage(folder)).free > spare:
                await asyncio.to_thread(
                    resize, usage.used + spare
                )  # It is refused if more has been written since.
            await asyncio.sleep(0.05)

    over = asyncio.Event()
    filling = asyncio.create_task(keep_full())
    try:
        yield
    finally:
        over.set()
        await filling
        resize(_DISK_BYTES).check_returncode()


class Clock:
    """The time of day of the processes that are started with `variables`. Their monotonic clock is the real one.

    Python's `time.sleep` fails under libfaketime, and `slotstream run` with Kafka does not call it.
    """

    def __init__(self, file):
        self._file = file
        self.set(0)
        self.variables = {
            "LD_PRELOAD": str(libfaketime()),
            "FAKETIME_TIMESTAMP_FILE": str(file),
            "FAKETIME_CACHE_DURATION": "1",
            "DONT_FAKE_MONOTONIC": "1",
        }

    def set(self, skew_seconds):
        (draft := self._file.with_suffix(".new")).write_text(f"{skew_seconds:+d}\n")
        draft.replace(self._file)


async def skew_of(process):
    """In seconds, by the `Date` of an answer. None if there is no answer."""
    try:
        async with aiohttp.request("GET", f"{process.url}/healthz") as answer:
            return parsedate_to_datetime(answer.headers["Date"]).timestamp() - time.time()
    except aiohttp.ClientError:
        return None
