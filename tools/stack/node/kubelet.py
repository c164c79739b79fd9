"""A kubelet with containerd, as a node of a control plane."""

import json
import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import grpc

from streams.errors import SlotstreamError
from tools.stack.control_plane import ControlPlane
from tools.stack.manifests import GPU, manifest
from tools.stack.node.cdi_shim import cdi_shim
from tools.stack.node.confinement import is_confined
from tools.stack.node.device_plugin import DevicePlugin
from tools.stack.node.programs import IMAGE, runtime_programs
from tools.stack.processes import Process

_messages, _services = grpc.protos_and_services("tools/stack/node/podresources.proto")
_RUNTIME_SOCKET = Path("/run/containerd/containerd.sock")
_SHIM_SOCKET = Path("/run/cdi-shim.sock")
_POD_RESOURCES = "unix:///var/lib/kubelet/pod-resources/kubelet.sock"
_CONTAINERD = """
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image}"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
containerd.snapshotter = "native"
cni.bin_dir = "{programs}/usr/lib/cni"
cni.conf_dir = "/run/cni"
"""
_NETWORK = {"cniVersion": "0.3.1", "name": "loopback", "plugins": [{"type": "loopback"}]}
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": f"unix://{_RUNTIME_SOCKET}",
    "address": "127.0.0.1",
    "cgroupDriver": "cgroupfs",
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    "oomScoreAdj": 0,
    "localStorageCapacityIsolation": False,
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"memory.available": "1Ki"},
    "nodeStatusUpdateFrequency": "1s",
    "nodeLeaseDurationSeconds": 4,
}
_FOR_DRA = {
    "containerRuntimeEndpoint": f"unix://{_SHIM_SOCKET}",
    "featureGates": {"DRAExtendedResource": True},
}


@contextmanager
def real_node(
    plane: ControlPlane, name: str, gpus: int, dra: bool = False, options: Sequence[str] = ()
) -> Iterator["RealNode"]:
    """A ready node with that many GPUs. Its pods need `hostNetwork` and the image IMAGE.

    With `dra`, it has no device plugin and is fit for `dra_driver`. `options` go to the kubelet.
    """
    if not is_confined():
        raise SlotstreamError("a kubelet would change this machine: start the program through `confined`")
    node = RealNode(plane, name, gpus, dra, options)
    with node.containerd, ExitStack() as held:
        node.import_image(runtime_programs() / "image.tar")
        if dra:
            held.enter_context(cdi_shim(_SHIM_SOCKET, _RUNTIME_SOCKET))
        try:
            node.start_kubelet()
            node.kubelet.wait_until(lambda: node.allocatable_gpus() == gpus, "the node's GPUs")
            yield node
        finally:
            node.kubelet.kill()
            node.plugin.stop()


class RealNode:
    def __init__(self, plane: ControlPlane, name: str, gpus: int, dra: bool, options: Sequence[str]) -> None:
        self.manifest = manifest("v1", "Node", name)
        self.plugin = DevicePlugin(gpus)
        self._plane = plane
        self._dra = dra
        self._programs = programs = runtime_programs()
        (settings := plane.folder / "kubelet.json").write_text(
            json.dumps(_KUBELET | (_FOR_DRA if dra else {}))
        )
        Path("/run/cni").mkdir()
        Path("/run/cni/loopback.conflist").write_text(json.dumps(_NETWORK))
        (config := plane.folder / "containerd.toml").write_text(
            _CONTAINERD.format(image=IMAGE, programs=programs)
        )
        path = {"PATH": f"{programs}/usr/bin:{programs}/usr/sbin:{os.environ['PATH']}"}
        command = [programs / "usr/bin/containerd", f"--config={config}"]
        self.containerd = Process("containerd", command, plane.folder, path)
        options = [
            f"--config={settings}",
            f"--kubeconfig={plane.kubeconfig}",
            f"--hostname-override={name}",
            *options,
        ]
        self.kubelet = Process("kubelet", [plane.programs / "kubelet", *options], plane.folder)

    def import_image(self, archive: Path) -> None:
        self.containerd.wait_until(_RUNTIME_SOCKET.exists)
        ctr = [self._programs / "usr/bin/ctr", "--namespace=k8s.io"]
        command = [*ctr, "images", "import", "--snapshotter=native", archive]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    def start_kubelet(self) -> None:
        """Start it, or start it again after a kill."""
        self.kubelet.start()
        self.kubelet.wait_until(lambda: self.assignments() is not None)
        if not self._dra:
            self.kubelet.wait_until(self.plugin.register, "the device plugin to register")

    def allocatable_gpus(self) -> int:
        node = self._plane.get(self.manifest) or {}
        return int(node.get("status", {}).get("allocatable", {}).get(GPU, 0))

    def assignments(self) -> dict[str, list[str]] | None:
        """The devices that the kubelet keeps for each pod, by the pod's name. None if it does not answer."""
        # A channel that is shared would wait out its back-off after the kubelet's restart.
        with grpc.insecure_channel(_POD_RESOURCES, [("grpc.use_local_subchannel_pool", 1)]) as channel:
            try:
                pods = _services.PodResourcesListerStub(channel).List(_messages.ListRequest(), timeout=5).pods
            except grpc.RpcError:
                return None
        held = {
            pod.name: [name for each in pod.containers for group in each.devices for name in group.device_ids]
            for pod in pods
        }
        return {name: devices for name, devices in held.items() if devices}
