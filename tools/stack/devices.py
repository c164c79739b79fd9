"""DRA objects that a real API server accepts, as NVIDIA's driver would publish them."""

from typing import Any

from tools.stack.admin import Manifest
from tools.stack.manifests import GPU, manifest, node

DRA = "resource.k8s.io/v1"
DRIVER = "gpu.nvidia.com"


def device_class(name: str = DRIVER, **spec: Any) -> Manifest:
    selector = f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == 'gpu'"
    return manifest(DRA, "DeviceClass", name, spec={"selectors": [{"cel": {"expression": selector}}], **spec})


def dra_node(name: str, labels: dict[str, str] | None = None) -> Manifest:
    """A node without a device plugin."""
    made = node(name, labels=labels)
    for amounts in ("capacity", "allocatable"):
        made["status"][amounts].pop(GPU, None)
    return made


def gpu_slice(node_name: str, gpus: int = 8) -> Manifest:
    attributes = {"type": {"string": "gpu"}, "productName": {"string": "NVIDIA H100 80GB HBM3"}}
    devices = [
        {"name": f"gpu-{index}", "attributes": attributes, "capacity": {"memory": {"value": "80Gi"}}}
        for index in range(gpus)
    ]
    pool = {"name": node_name, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": node_name, "pool": pool, "devices": devices}
    return manifest(DRA, "ResourceSlice", f"{node_name}-gpus", spec=spec)


def claim(name: str, gpus: int = 1, namespace: str = "default", **devices: Any) -> Manifest:
    """A claim with the request `gpu`. Further keywords go into `spec.devices`."""
    requests = [{"name": "gpu", "exactly": {"deviceClassName": DRIVER, "count": gpus}}]
    return manifest(
        DRA, "ResourceClaim", name, namespace, spec={"devices": {"requests": requests, **devices}}
    )


def claim_template(name: str, gpus: int = 1, namespace: str = "default", **devices: Any) -> Manifest:
    spec = claim(name, gpus, **devices)["spec"]
    return manifest(DRA, "ResourceClaimTemplate", name, namespace, spec={"spec": spec})


def claiming(pod: Manifest, name: str, template: bool = False) -> Manifest:
    """Give the pod's first container a claim, or one made from a template."""
    source = "resourceClaimTemplateName" if template else "resourceClaimName"
    pod["spec"]["resourceClaims"] = [{"name": "gpus", source: name}]
    pod["spec"]["containers"][0].setdefault("resources", {})["claims"] = [{"name": "gpus"}]
    return pod
