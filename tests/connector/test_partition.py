"""A write that a network partition delays must not land once the Lease has run out."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from streams.connector import KubeClient
from streams.connector.execute.writer import FencedWriter
from tests.chaos.network import network
from tests.support.connector import running
from tools.stack.manifests import pod


@pytest.mark.parametrize("keeps_the_lease", [True, False])
async def test_a_delayed_binding_lands_only_under_a_valid_lease(kube, tmp_path, keeps_the_lease):
    made, valid = kube.create(pod("p")), asyncio.Event()
    binding = {"metadata": {"name": "p"}, "target": {"name": "a"}}
    user = json.loads(kube.kubeconfig.read_text())["users"][0]["user"]
    with network() as proxies:
        url = f"https://127.0.0.1:{proxies.route(kube.apiserver.name, kube.port)}"
        async with KubeClient(kube.write_kubeconfig(tmp_path / "config", user, url)) as client:
            writer = FencedWriter(client, SimpleNamespace(write_seconds=30, wait_until_valid=valid.wait))
            await client.read_clock()  # It leaves a connection open.
            valid.set()
            async with proxies.partition(kube.apiserver, proxies.servers):
                write = asyncio.create_task(writer.write("POST", f"{kube.path(made)}/binding", binding))
                await asyncio.sleep(0.2)
                if not keeps_the_lease:
                    valid.clear()
            async with running(asyncio.wait_for(write, None)):
                await asyncio.wait([write], timeout=30 if keeps_the_lease else 1)
    assert ("nodeName" in kube.get(made)["spec"]) == keeps_the_lease
