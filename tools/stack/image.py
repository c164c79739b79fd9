"""Builds deploy/Dockerfile with buildah and no registry. Debian with its Python 3.11 stands in for the base images."""

import hashlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.stack.cache import UnavailableError, cached, run_fetcher

CHECKOUT = Path(__file__).parents[2]
_BASES = ("docker.io/library/python:3.11", "docker.io/library/python:3.11-slim")
_PACKAGES = "python3-venv,python-is-python3,ca-certificates"
_PIP_CONFIG = "[global]\nno-index = true\nfind-links = /wheels\n"


def build_image(name: str, archive: Path) -> None:
    """Write the image to `archive`, in `docker save`'s format. It needs root."""
    if missing := [program for program in ("buildah", "mmdebstrap") if not shutil.which(program)]:
        raise UnavailableError(f"building the image needs Debian's {' and '.join(missing)}")
    base = cached("python-base", ["root.tar"], _bootstrap) / "root.tar"
    wheels = _wheels()
    with tempfile.TemporaryDirectory(prefix="slotstream-image-") as name_of_store:
        store = Path(name_of_store)

        def buildah(*arguments: str | Path) -> None:
            private = [f"--root={store / 'root'}", f"--runroot={store / 'run'}", "--storage-driver=overlay"]
            subprocess.run(["unshare", "--net", "--mount", "buildah", *private, *arguments], check=True)

        (store / "pip.conf").write_text(_PIP_CONFIG)
        buildah("from", "--name=base", "scratch")
        buildah("add", "--quiet", "base", base, "/")
        buildah("config", "--env=PATH=/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin", "base")
        buildah("commit", "--quiet", "base", _BASES[0])
        buildah("tag", *_BASES)
        buildah(
            "build",
            "--isolation=chroot",
            "--pull-never",
            f"--volume={wheels}:/wheels:ro",
            f"--volume={store / 'pip.conf'}:/etc/pip.conf:ro",
            f"--file={CHECKOUT / 'deploy/Dockerfile'}",
            f"--tag={name}",
            CHECKOUT,
        )
        buildah("push", "--quiet", name, f"docker-archive:{archive}:{name}")


def _bootstrap(folder: Path) -> None:
    folder.mkdir()
    command = ["mmdebstrap", "--variant=minbase", f"--include={_PACKAGES}", "bookworm"]
    run_fetcher([*command, folder / "root.tar"], "Debian")


def _wheels() -> Path:
    """What pip needs to build and install the project, since the build has no network."""
    constraints = CHECKOUT / "constraints.txt"
    digest = hashlib.sha256(constraints.read_bytes() + (CHECKOUT / "pyproject.toml").read_bytes()).hexdigest()

    def download(folder: Path) -> None:
        pip = [sys.executable, "-m", "pip", "wheel", "--quiet", f"--wheel-dir={folder}"]
        run_fetcher([*pip, f"--constraint={constraints}", "hatchling", CHECKOUT], "the libraries")
        for ours in folder.glob("slotstream-*.whl"):
            ours.unlink()

    return cached(f"wheels-{digest[:12]}", ["hatchling-*.whl"], download)
