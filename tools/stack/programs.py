"""The programs that check the deployment files, and others that need no setting up."""

from pathlib import Path

from tools.stack.cache import conda_programs


def helm() -> Path:
    return conda_programs("helm", ["kubernetes-helm"], ["helm"]) / "helm"


def docker_compose() -> Path:
    return conda_programs("docker-compose", ["docker-compose"], ["docker-compose"]) / "docker-compose"


def prometheus() -> Path:
    return conda_programs("prometheus", ["prometheus"], ["prometheus"]) / "prometheus"


def libfaketime() -> Path:
    """The library that, preloaded, gives a process a clock of its own."""
    folder = conda_programs("libfaketime", ["libfaketime"], ["faketime"]).parent
    return folder / "lib" / "faketime" / "libfaketimeMT.so.1"
