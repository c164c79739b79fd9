import asyncio

import pytest

from streams.connector.client.clock import local_time
from streams.connector.watch.batcher import MAX_FRAME_BYTES
from streams.errors import SlotstreamError
from streams.kube.kinds import KINDS
from streams.kube.submitters import BINDING
from streams.messages.base import encode
from streams.messages.controls import Relist
from streams.messages.frames import Delete, ListBegin, ListEnd, Put, Synced, Unreadable
from tests.support.connector import CLUSTER, connected
from tests.support.servers.kubernetes import definition, restricted_kubeconfig
from tools.stack.manifests import VOLCANO, manifest, node, pod, volcano_definitions

ESSENTIAL = {"apiGroups": [""], "resources": ["pods", "nodes", "namespaces"], "verbs": ["list", "watch"]}


async def test_lists_in_pages_with_pods_last_and_no_resume_point_midway(kube):
    kube.create(node("a"))
    bulk = {f"slotstream/{key}": "x" * 50_000 for key in "abcd"}
    for index in range(7):
        kube.create(pod(f"p{index}", annotations=bulk))
    async with connected(kube.kubeconfig, page_size=2) as stream:
        assert stream.connector.waiting_for() == []
    assert stream.names("Pod") == [f"p{index}" for index in range(7)]
    ends = stream.events(ListEnd)
    assert {end.kind for end in ends} == {name for name, kind in KINDS.items() if not kind.scheduling_only}
    assert (ends[-1].kind, ends[-1].count, ends[-1].id) == ("Pod", 7, stream.events(ListBegin)[-1].id)
    assert stream.events().index(ends[-2]) < stream.events().index(stream.events(ListBegin, "Pod")[0])
    last = next(index for index, frame in enumerate(stream.frames) if ends[-1] in frame.events)
    assert not any("Pod" in frame.versions or frame.healthy for frame in stream.frames[:last])
    assert [frame.sequence for frame in stream.frames] == list(range(1, len(stream.frames) + 1))
    assert 400_000 < max(len(encode(frame)) for frame in stream.frames) < MAX_FRAME_BYTES + 4096


async def test_sends_changes_pruned_and_drops_those_that_change_nothing(kube):
    secret = pod("a", annotations={"kubectl.kubernetes.io/last-applied-configuration": "hunter2"})
    secret["spec"]["containers"][0] |= {"env": [{"name": "KEY", "value": "hunter2"}], "args": ["hunter2"]}
    async with connected(kube.kubeconfig, "shadow") as stream:
        kube.create(secret)
        kube.patch(secret, {"metadata": {"annotations": {"noise": "1"}}})
        kube.patch(secret, {"metadata": {"labels": {"team": "vision"}}})
        kube.delete(secret)
        await stream.until(lambda: stream.events(Delete))
    first, second, *_ = stream.objects("Pod")
    assert ("labels" in first["metadata"], second["metadata"]["labels"]) == (False, {"team": "vision"})
    assert stream.count("objects", kind="Pod", result="unchanged") == 1
    assert stream.events(Delete)[0].last_seen is None
    assert b"hunter2" not in encode(stream.frames)
    assert {end.kind for end in stream.events(ListEnd)} == set(KINDS)


async def test_a_quiet_cluster_gets_heartbeats_and_stays_healthy(kube):
    async with connected(kube.kubeconfig) as stream:
        began, sent = local_time(), len(stream.frames)
        await stream.until(lambda: stream.healthy > began)
    assert sum(not frame.events for frame in stream.frames[sent:]) >= 2
    assert all(frame.healthy <= frame.time for frame in stream.frames)


async def test_a_restart_resumes_and_misses_nothing(kube):
    old = kube.create(pod("old"))
    async with connected(kube.kubeconfig) as first:
        pass
    kube.delete(old)
    kube.delete(kube.create(pod("brief")))
    async with connected(kube.kubeconfig, resume=first.resume._replace(term=2**50)) as second:
        pass
    assert second.names("Pod", Delete) == ["old", "brief"]
    assert not second.events(ListBegin, "Pod") + second.events(ListBegin, "Node")
    assert second.events().index(Synced()) > second.events().index(second.events(Delete)[-1])
    assert (second.frames[0].term, second.frames[0].sequence) == (2**50 + 1, 1)


async def test_a_resume_point_from_the_future_leads_to_a_list(kube):
    async with connected(kube.kubeconfig) as first:
        kube.create(pod("a"))
    restored = first.resume._replace(versions={"Pod": str(10**12)})
    async with connected(kube.kubeconfig, resume=restored) as second:
        assert second.names("Pod") == ["a"]


async def test_rides_out_a_restart_of_the_api_server(kube, caplog):
    async with connected(kube.kubeconfig, use_lease=True, lease_duration="3s") as stream:
        kube.apiserver.kill()
        try:
            down = local_time()
            await stream.until(
                lambda: stream.connector.waiting_for() and stream.frames[-1].time > down + 1000
            )
            assert stream.healthy <= down
            assert f"cannot reach the API server {kube.url}" in caplog.text
        finally:
            kube.apiserver.start()
            await asyncio.to_thread(kube.wait_until_ready)
        kube.create(pod("after"))
        await stream.until(lambda: stream.names("Pod") == ["after"] and stream.healthy > down)


async def test_relists_on_request_and_offers_no_resume_point_until_done(kube):
    kube.create(pod("a"))
    async with connected(kube.kubeconfig) as stream:
        asked = len(stream.frames)
        stream.connector.handle(Relist(cluster="another", epoch="", cause="a gap"))
        stream.connector.handle(Relist(cluster=CLUSTER, epoch="", cause="a gap"))
        await stream.until(lambda: len(stream.events(Synced)) == 2)
    assert stream.names("Pod") == ["a", "a"]
    assert all(bool(frame.versions) == (Synced() in frame.events) for frame in stream.frames[asked:])


async def test_picks_up_a_late_crd_and_retires_a_removed_one(kube):
    kind = "TFJob.kubeflow.org"
    kube.uninstall("tfjobs.kubeflow.org")
    async with connected(kube.kubeconfig, discovery_interval="1s") as stream:
        assert [end.count for end in stream.events(ListEnd, kind)] == [0]
        kube.install(definition("kubeflow.org/v1", "TFJob"))
        await asyncio.to_thread(kube.create, manifest("kubeflow.org/v1", "TFJob", "late"))
        await stream.until(lambda: stream.names(kind) == ["late"])
        lists = len(stream.events(ListEnd, kind))
        kube.uninstall("tfjobs.kubeflow.org")
        await stream.until(lambda: len(stream.events(ListEnd, kind)) > lists)
    assert stream.events(ListEnd, kind)[-1].count == 0
    assert kind not in stream.frames[-1].versions


async def test_an_unreadable_object_is_named_and_counts_as_listed(kube):
    kube.install(*volcano_definitions())
    kind = "PodGroup.scheduling.volcano.sh"
    bad = kube.create(manifest(VOLCANO, "PodGroup", "bad", spec={"networkTopology": "tight"}))
    kube.create(manifest(VOLCANO, "PodGroup", "good", spec={"minMember": 2}))
    async with connected(kube.kubeconfig) as stream:
        kube.delete(bad)
        await stream.until(lambda: stream.names(kind, Delete) == ["bad"])
    (unreadable,) = stream.events(Unreadable)
    assert unreadable.uid == bad["metadata"]["uid"]
    assert "default/bad" in unreadable.cause and "networkTopology" in unreadable.cause
    assert (stream.names(kind, Put), stream.events(ListEnd, kind)[0].count) == (["good"], 2)


async def test_observing_needs_only_pods_nodes_and_namespaces(kube, tmp_path, caplog):
    kube.create(pod("a"))
    kubeconfig = restricted_kubeconfig(kube, tmp_path / "config", [ESSENTIAL])
    async with connected(kubeconfig) as stream:
        assert stream.names("Pod") == ["a"]
    assert "going on without ResourceQuota" in caplog.text
    assert not stream.events(ListEnd, "ResourceQuota")
    # A binding that was seen earlier would otherwise go on verifying users after its deletion.
    assert [each.count for each in stream.events(ListEnd, BINDING)] == [0]
    with pytest.raises(SlotstreamError, match=r"forbidden.*may list and watch"):
        async with connected(kubeconfig, "shadow"):
            pass
