"""The programs that check the deployment files."""

from pathlib import Path

from tools.stack.cache import conda_programs


def helm() -> Path:
    return conda_programs("helm", ["kubernetes-helm"], ["helm"]) / "helm"


def docker_compose() -> Path:
    return conda_programs("docker-compose", ["docker-compose"], ["docker-compose"]) / "docker-compose"


def prometheus() -> Path:
    return conda_programs("prometheus", ["prometheus"], ["prometheus"]) / "prometheus"
