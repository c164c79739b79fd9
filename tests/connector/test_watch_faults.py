import asyncio
import itertools

import pytest

from streams.connector import Connector, KubeClient
from streams.connector.client.clock import local_time
from streams.connector.watch import pod_reflector, reflector
from streams.errors import UnreachableError
from streams.messages.frames import Delete, ListBegin, ListEnd, Synced, Unreadable
from streams.settings import Settings
from tests.support.connector import connected
from tests.support.servers.proxy import expired_in_stream, pod_list, pod_watch, silence, status, streaming
from tools.stack.manifests import node, pod


def watched_from(proxy):
    return [request.query["resourceVersion"] for request in proxy.seen(pod_watch)]


async def test_a_silent_connection_is_given_up_and_bills_nobody(kube, proxy, monkeypatch):
    """https://github.com/kubernetes-client/python/issues/1148"""
    monkeypatch.setattr(reflector, "SILENCE_GRACE_SECONDS", 1)
    monkeypatch.setattr(pod_reflector, "MAX_HEALTHY_LAG", 2000)
    old = kube.create(pod("old"))
    proxy.fail(pod_watch, silence)
    async with connected(proxy.kubeconfig) as stream:
        silent = local_time()
        kube.delete(old)
        kube.create(pod("new"))
        await stream.until(lambda: "new" in stream.names("Pod"))
    assert watched_from(proxy)[0] == watched_from(proxy)[1]
    assert len(proxy.seen(pod_list)) == 1
    (deletion,) = stream.events(Delete)
    before = itertools.takewhile(lambda frame: deletion not in frame.events, stream.frames)
    assert max(frame.healthy for frame in before) <= deletion.last_seen <= silent


async def test_a_watch_that_is_catching_up_is_neither_healthy_nor_synced(kube, proxy):
    async def one_event(request):
        async with await proxy.upstream(request) as answer:
            response = await streaming(request)
            await response.write(await answer.content.readline())
        await asyncio.sleep(0.2)
        return response

    async with connected(kube.kubeconfig) as before:
        pass
    for index in range(4):
        kube.create(pod(f"p{index}"))
    proxy.fail(pod_watch, one_event, times=4)
    async with connected(proxy.kubeconfig, resume=before.resume) as stream:
        pass
    caught_up = next(index for index, frame in enumerate(stream.frames) if b'"p3"' in objects_in(frame))
    assert stream.names("Pod") == ["p0", "p1", "p2", "p3"]
    assert not any(frame.healthy or Synced() in frame.events for frame in stream.frames[:caught_up])
    assert stream.healthy


def objects_in(frame):
    return b"".join(bytes(getattr(event, "object", b"")) for event in frame.events)


async def test_a_busy_cluster_stays_healthy(kube):
    async with connected(kube.kubeconfig) as stream:
        began = local_time()
        for index in range(600):
            kube.create(pod(f"p{index}"))
            await asyncio.sleep(0.1)
            if stream.healthy > began + 500:
                break
        assert stream.healthy > began + 500


async def test_watches_start_from_the_lists_version_not_its_last_objects(kube, proxy):
    """https://github.com/kubernetes-client/python/issues/609"""
    for name in "cba":
        kube.create(pod(name))
    newest = kube.create(node("later"))["metadata"]["resourceVersion"]
    proxy.fail(pod_watch, streaming)
    async with connected(proxy.kubeconfig) as stream:
        await stream.until(lambda: len(watched_from(proxy)) >= 2)
    first, second, *_ = watched_from(proxy)
    assert first == second and int(first) >= int(newest)
    assert stream.names("Pod") == ["a", "b", "c"]


@pytest.mark.parametrize("expired", [expired_in_stream, status(410)], ids=["in the stream", "as the status"])
async def test_an_expired_version_leads_to_one_list(kube, proxy, expired):
    """https://github.com/kubernetes-client/python-base/pull/199"""

    async def expire_after_a_change(request):
        kube.create(pod("missed"))
        return await expired(request)

    proxy.fail(pod_watch, expire_after_a_change)
    async with connected(proxy.kubeconfig) as stream:
        await stream.until(lambda: len(watched_from(proxy)) >= 2 and stream.events(ListEnd, "Pod")[1:])
    assert [end.count for end in stream.events(ListEnd, "Pod")] == [0, 1]
    assert int(watched_from(proxy)[1]) > int(watched_from(proxy)[0])
    assert (stream.names("Pod"), stream.events(Unreadable)) == (["missed"], [])


async def test_a_list_whose_next_page_has_expired_starts_again_in_a_new_bracket(kube, proxy):
    for name in "abc":
        kube.create(pod(name))
    proxy.fail(lambda request: pod_list(request) and "continue" in request.query, status(410))
    async with connected(proxy.kubeconfig, page_size=2) as stream:
        pass
    _, second = stream.events(ListBegin, "Pod")
    assert stream.events(ListEnd, "Pod") == [ListEnd("Pod", second.id, 3)]


async def test_a_garbled_watch_is_resumed(kube, proxy):
    async def garbage(request):
        response = await streaming(request)
        await response.write(b"<html>gateway trouble</html>\n")
        return response

    proxy.fail(pod_watch, garbage)
    async with connected(proxy.kubeconfig) as stream:
        kube.create(pod("a"))
        await stream.until(lambda: stream.names("Pod") == ["a"])


async def test_a_failed_send_ends_the_connector(kube):
    async def send(_):
        raise UnreachableError("Kafka is away")

    async with KubeClient(kube.kubeconfig) as client:
        with pytest.raises(UnreachableError, match="Kafka is away"):
            await Connector(client, "test", Settings(), "observe", send).run()


async def test_a_stream_that_was_never_reconciled_catches_up_and_then_lists(kube):
    async with connected(kube.kubeconfig) as before:
        pass
    kube.delete(kube.create(pod("brief")))
    async with connected(kube.kubeconfig, resume=before.resume._replace(reconciled=False)) as stream:
        await stream.until(lambda: stream.events(ListEnd, "Pod"))
    assert stream.names("Pod", Delete) == ["brief"]
