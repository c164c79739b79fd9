"""The container runtime, from Debian's packages, and the one image that pods run."""

import hashlib
import io
import json
import shutil
import tarfile
from pathlib import Path

from tools.stack.cache import UnavailableError, cached, run_fetcher

IMAGE = "localhost/busybox:stack"
_PACKAGES = ("containerd", "runc", "containernetworking-plugins", "busybox-static")
_PROOFS = ("usr/bin/containerd", "usr/sbin/runc", "usr/lib/cni/loopback", "image.tar")


def runtime_programs() -> Path:
    """The folder into which the packages are unpacked. Installing them would start a service."""
    return cached("containerd", _PROOFS, _fetch)


def _fetch(folder: Path) -> None:
    if not shutil.which("apt-get"):
        raise UnavailableError("containerd comes from Debian's packages, and there is no apt-get here")
    folder.mkdir()
    run_fetcher(["env", "--chdir", folder, "apt-get", "download", "-qq", *_PACKAGES], "containerd")
    for package in folder.glob("*.deb"):
        run_fetcher(["dpkg-deb", "-x", package, folder], package.name)
        package.unlink()
    (folder / "image.tar").write_bytes(_image(next(folder.glob("**/bin/busybox")).read_bytes()))


def _image(busybox: bytes) -> bytes:
    """An image in `docker save`'s format. It sleeps by default, so it also serves as the sandbox's."""
    layer = _tar({"bin/sh": busybox, "bin/sleep": busybox})
    config = {
        "architecture": {b"\x3e": "amd64", b"\xb7": "arm64"}[busybox[18:19]],  # ELF's e_machine
        "os": "linux",
        "config": {"Entrypoint": ["/bin/sleep", "86400"], "Env": ["PATH=/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    index = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    return _tar(
        {
            "layer.tar": layer,
            "config.json": json.dumps(config).encode(),
            "manifest.json": json.dumps(index).encode(),
        }
    )


def _tar(files: dict[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()
