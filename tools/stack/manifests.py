"""Objects that a real API server accepts."""

from pathlib import Path
from typing import Any

import yaml

from tools.stack.admin import Manifest

GPU = "nvidia.com/gpu"
VOLCANO = "scheduling.volcano.sh/v1beta1"


def volcano_definitions() -> list[Manifest]:
    return [
        yaml.safe_load(path.read_bytes())
        for path in sorted(Path(__file__).parents[2].glob("deploy/crds/*.yaml"))
    ]


def manifest(api_version: str, kind: str, name: str, namespace: str = "", **fields: Any) -> Manifest:
    metadata = {"name": name, "namespace": namespace} if namespace else {"name": name}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def node(
    name: str, gpus: int = 8, labels: dict[str, str] | None = None, resources: dict[str, str] | None = None
) -> Manifest:
    capacity = {"cpu": "64", "memory": "512Gi", "pods": "110", GPU: str(gpus), **(resources or {})}
    status = {
        "capacity": capacity,
        "allocatable": capacity,
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    made = manifest("v1", "Node", name, status=status)
    made["metadata"]["labels"] = {"kubernetes.io/hostname": name, **(labels or {})}
    return made


def pod(
    name: str,
    gpus: int = 1,
    namespace: str = "default",
    labels: dict[str, str] | None = None,
    annotations: dict[str, str] | None = None,
    resources: dict[str, str] | None = None,
    **spec: Any,
) -> Manifest:
    """A pod for slotstream to place. Further keywords go into its spec, as in `nodeName="a"`."""
    limits = {"cpu": "1", "memory": "1Gi", **({GPU: str(gpus)} if gpus else {}), **(resources or {})}
    container = {"name": "main", "image": "example.invalid/train", "resources": {"limits": limits}}
    defaults = {"schedulerName": "slotstream", "restartPolicy": "Never", "containers": [container]}
    made = manifest("v1", "Pod", name, namespace, spec=defaults | spec)
    made["metadata"] |= {"labels": labels or {}, "annotations": annotations or {}}
    return made


def gang(name: str, size: int, annotations: dict[str, str] | None = None, **options: Any) -> list[Manifest]:
    """The pods `<name>-0`, `<name>-1`, ..., made a gang by annotations. Options are those of `pod`."""
    marks = {"slotstream/gang": name, "slotstream/gang-size": str(size), **(annotations or {})}
    return [pod(f"{name}-{index}", annotations=marks, **options) for index in range(size)]
