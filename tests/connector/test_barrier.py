"""A new epoch is granted only once the frames show what the last one did, and without a list."""

import asyncio

import pytest

from streams.connector import barrier
from streams.kubetypes.storage import SELECTED_NODE
from streams.messages.frames import Put, Synced
from tests.support.connector import connected, on
from tests.support.servers.kubernetes import node_of
from tests.support.servers.proxy import pod_list, pod_watch, streaming
from tools.stack.manifests import manifest, pod


def held_back(proxy, released):
    async def answer(request):
        async with await proxy.upstream(request) as upstream:
            response = await streaming(request)
            async for chunk in upstream.content.iter_any():
                await released.wait()
                await response.write(chunk)
        return response

    return answer


def shown_before(stream, epoch):
    events = stream.events()
    return b"".join(
        bytes(each.object) for each in events[: events.index(Synced(epoch))] if isinstance(each, Put)
    )


@pytest.mark.parametrize("write", ["binding", "eviction", "volume"])
async def test_an_epoch_waits_for_a_lagging_watch_to_show_our_write(kube, proxy, write):
    released = asyncio.Event()
    released.set()
    path = "/api/v1/persistentvolumeclaims" if write == "volume" else "/api/v1/pods"
    proxy.fail(
        lambda each: each.path == path and "watch" in each.query, held_back(proxy, released), times=100
    )
    made = kube.create(pod("a", nodeName="n") if write == "eviction" else pod("a"))
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = kube.create(manifest("v1", "PersistentVolumeClaim", "data", spec=spec))
    effect = {"binding": "nodeName", "eviction": "deletionTimestamp", "volume": SELECTED_NODE}[write]
    async with connected(proxy.kubeconfig, "bind") as stream:
        released.clear()
        if write == "eviction":
            stream.preempt(on("n", made))
        else:
            stream.place(on("n", made, claims=["data"] if write == "volume" else []))
        await stream.until(lambda: effect in str([kube.get(made), kube.get(claim)]))
        asyncio.get_running_loop().call_later(1, released.set)
        await stream.begin("second")
    assert effect.encode() in shown_before(stream, "second")
    assert len(proxy.seen(pod_list)) == 1


async def test_a_list_takes_the_place_of_a_watch_that_does_not_catch_up(kube, proxy, monkeypatch):
    monkeypatch.setattr(barrier, "_PATIENCE_SECONDS", 0.5)
    proxy.fail(pod_watch, held_back(proxy, asyncio.Event()), times=100)
    made = kube.create(pod("a"))
    async with connected(proxy.kubeconfig, "bind") as stream:
        stream.place(on("n", made))
        await stream.until(lambda: node_of(kube, made))
        await stream.begin("second")
    assert b'"nodeName":"n"' in shown_before(stream, "second")
