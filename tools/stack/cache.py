"""Fetches the servers' programs once, into a cache outside the checkout."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from filelock import FileLock

from streams.errors import SlotstreamError


class UnavailableError(SlotstreamError):
    """A server cannot be had on this machine. The text names the cause and the remedy."""


def cached(name: str, proofs: Sequence[str], fetch: Callable[[Path], None]) -> Path:
    """The cache's folder `name`. `fetch` makes it, unless each pattern in `proofs` matches a file there."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "slotstream"
    root.mkdir(parents=True, exist_ok=True)
    folder = root / name
    with FileLock(root / f"{name}.lock"):
        if not all(any(folder.glob(proof)) for proof in proofs):
            print(f"Fetching {name} into {root}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            try:
                fetch(folder)
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
    return folder


def run_fetcher(command: Sequence[str | Path], what: str) -> None:
    """Run a package manager, and turn its failure into an UnavailableError."""
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        cause = " ".join(done.stdout.split())[-400:]
        raise UnavailableError(f"could not fetch {what}; check the network and try again: {cause}")


def conda_programs(name: str, packages: Sequence[str], programs: Sequence[str]) -> Path:
    """The `bin` folder of a cached conda-forge environment that holds these programs."""

    def create(folder: Path) -> None:
        conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
        if conda is None:
            raise UnavailableError(f"{name} comes from conda-forge: put micromamba, mamba or conda on PATH")
        channel = ("--override-channels", "--channel", "conda-forge")
        run_fetcher([conda, "create", "--yes", "--quiet", "--prefix", folder, *channel, *packages], name)

    return cached(name, [f"bin/{program}" for program in programs], create) / "bin"
