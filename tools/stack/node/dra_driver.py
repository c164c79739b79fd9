"""A DRA driver's kubelet plugin. It prepares what a claim's allocation names; no hardware is behind it."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import grpc

from tools.stack.admin import Admin, Manifest
from tools.stack.devices import DRA, DRIVER
from tools.stack.manifests import manifest

_messages, _services = grpc.protos_and_services("tools/stack/node/dra.proto")
_registration, _registration_services = grpc.protos_and_services("tools/stack/node/registration.proto")
_SOCKET = Path("/var/lib/kubelet/plugins_registry/dra.sock")


@contextmanager
def dra_driver(cluster: Admin) -> Iterator["DraDriver"]:
    """The kubelet must be running. It finds the socket by itself."""
    driver, server = DraDriver(cluster), grpc.server(ThreadPoolExecutor(4))
    _services.add_DRAPluginServicer_to_server(driver, server)
    _registration_services.add_RegistrationServicer_to_server(driver, server)
    server.add_insecure_port(f"unix://{_SOCKET}")
    server.start()
    try:
        if not driver.registered.wait(30):
            raise TimeoutError("the kubelet did not register the DRA driver")
        yield driver
    finally:
        server.stop(None).wait()


class DraDriver:
    def __init__(self, cluster: Admin) -> None:
        self.registered = threading.Event()
        self.prepared: dict[str, Manifest] = {}
        """The `devices` of each claim's allocation as the driver read them, by the claim's name."""
        self._cluster = cluster

    def GetInfo(self, request: Any, context: grpc.ServicerContext) -> Any:
        return _registration.PluginInfo(type="DRAPlugin", name=DRIVER, supported_versions=["v1.DRAPlugin"])

    def NotifyRegistrationStatus(self, request: Any, context: grpc.ServicerContext) -> Any:
        if request.plugin_registered:
            self.registered.set()
        return _registration.Empty()

    def NodePrepareResources(self, request: Any, context: grpc.ServicerContext) -> Any:
        return _messages.Prepared(
            claims={each.uid: {"devices": self._prepare(each)} for each in request.claims}
        )

    def NodeUnprepareResources(self, request: Any, context: grpc.ServicerContext) -> Any:
        return _messages.Unprepared(claims={each.uid: {} for each in request.claims})

    def _prepare(self, named: Any) -> list[Manifest]:
        claim = self._cluster.request(
            "GET", self._cluster.path(manifest(DRA, "ResourceClaim", named.name, named.namespace))
        )
        devices = self.prepared[named.name] = claim["status"]["allocation"]["devices"]
        return [
            {
                "request_names": [each["request"].partition("/")[0]],
                "pool_name": each["pool"],
                "device_name": each["device"],
                "cdi_device_ids": [f"{DRIVER}/gpu={each['device']}"],
            }
            for each in devices["results"]
        ]
