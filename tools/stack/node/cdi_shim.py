"""Stands between the kubelet and Debian's containerd 1.6, which does not know CDI.

A container gets the CDI devices that the kubelet asks for as the variable CDI_DEVICES. All else passes unchanged.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import grpc

_messages = grpc.protos("tools/stack/node/cri.proto")


@contextmanager
def cdi_shim(socket: Path, runtime: Path) -> Iterator[None]:
    with grpc.insecure_channel(f"unix://{runtime}") as channel:
        server = grpc.server(ThreadPoolExecutor(16), [_Forwarder(channel)])
        server.add_insecure_port(f"unix://{socket}")
        server.start()
        try:
            yield
        finally:
            server.stop(None).wait()


class _Forwarder(grpc.GenericRpcHandler):
    def __init__(self, channel: grpc.Channel) -> None:
        self._channel = channel

    def service(self, handler_call_details: Any) -> Any:
        return grpc.unary_unary_rpc_method_handler(partial(self._forward, handler_call_details.method))

    def _forward(self, method: str, request: bytes, context: grpc.ServicerContext) -> Any:
        if method.endswith("/CreateContainer"):
            creation = _messages.CreateContainerRequest.FromString(request)
            names = " ".join(device.name for device in creation.config.cdi_devices)
            creation.config.envs.add(key="CDI_DEVICES", value=names)
            request = creation.SerializeToString()
        try:
            return self._channel.unary_unary(method)(request)
        except grpc.RpcError as error:
            context.abort(error.code(), error.details() or "")
