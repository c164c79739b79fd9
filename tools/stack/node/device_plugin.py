"""A device plugin that offers GPUs to the kubelet, and fails them on request. No hardware is behind them."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc

from tools.stack.manifests import GPU

_messages, _services = grpc.protos_and_services("tools/stack/node/deviceplugin.proto")
_SOCKETS = Path("/var/lib/kubelet/device-plugins")
_ENDPOINT = "gpus.sock"


class DevicePlugin:
    def __init__(self, gpus: int) -> None:
        self._health = {f"GPU-{index}": "Healthy" for index in range(gpus)}
        self._changed = threading.Condition()
        self._server: grpc.Server | None = None

    def register(self) -> bool:
        """Serve on a new socket, since a kubelet that starts removes the old. False if none answers."""
        self.stop()
        self._server = grpc.server(ThreadPoolExecutor(4))
        _services.add_DevicePluginServicer_to_server(self, self._server)
        self._server.add_insecure_port(f"unix://{_SOCKETS / _ENDPOINT}")
        self._server.start()
        request = _messages.RegisterRequest(version="v1beta1", endpoint=_ENDPOINT, resource_name=GPU)
        with grpc.insecure_channel(f"unix://{_SOCKETS / 'kubelet.sock'}") as channel:
            try:
                _services.RegistrationStub(channel).Register(request, timeout=10)
            except grpc.RpcError:
                return False
        return True

    def stop(self) -> None:
        if self._server:
            self._server.stop(None).wait()

    def fail(self, device: str) -> None:
        with self._changed:
            self._health[device] = "Unhealthy"
            self._changed.notify_all()

    def GetDevicePluginOptions(self, request: Any, context: grpc.ServicerContext) -> Any:
        return _messages.Empty()

    def ListAndWatch(self, request: Any, context: grpc.ServicerContext) -> Iterator[Any]:
        sent = None
        while context.is_active():
            with self._changed:
                if sent == self._health:
                    self._changed.wait(0.5)
                    continue
                sent = dict(self._health)
            yield _messages.Devices(devices=[{"id": name, "health": health} for name, health in sent.items()])

    def Allocate(self, request: Any, context: grpc.ServicerContext) -> Any:
        visible = [",".join(container.device_ids) for container in request.containers]
        return _messages.AllocateResponse(
            containers=[{"envs": {"NVIDIA_VISIBLE_DEVICES": devices}} for devices in visible]
        )
