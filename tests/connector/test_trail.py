"""Kafka loses its records, and the API server's past makes up for them."""

import json

import pytest

from streams.connector import Connector, KubeClient, trail
from streams.engine import Engine
from streams.messages.frames import Synced
from streams.messages.records import Allocation, Census
from streams.settings import Settings
from streams.settings.kubernetes import KubernetesSettings
from tests.support.connector import CLUSTER, Stream, running
from tests.support.servers.proxy import expired_in_stream, pod_watch, proxied
from tools.stack.manifests import node, pod

LEASE = f"/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/slotstream-{CLUSTER}"


async def watch(kube, kubeconfig, first_offset):
    """One connector's frames, until its Lease notes the end of a topic that begins at this offset."""
    stream = Stream()

    async def end_offsets():
        return {"ledger": first_offset + len(stream.frames)}

    def is_noted():
        notes = json.loads(kube.request("GET", LEASE)["metadata"]["annotations"]["slotstream/trail"] or "{}")
        return first_offset < notes.get("ends", {}).get("ledger", 0) <= first_offset + len(stream.frames)

    async with KubeClient(kubeconfig) as client:
        settings = Settings(kubernetes=KubernetesSettings(lease_duration="3s"))
        connector = Connector(
            client, CLUSTER, settings, "observe", stream.send, None, True, None, end_offsets
        )
        async with running(connector.run()) as stream.task:
            await stream.until(lambda: stream.events(Synced) and is_noted())
    return stream


@pytest.mark.parametrize("watch_expires", [False, True])
async def test_pods_that_ended_meanwhile_are_billed_by_an_engine_without_state(
    kube, tmp_path, monkeypatch, watch_expires
):
    monkeypatch.setattr(trail, "_NOTE_SECONDS", 0.2)
    for each in (node("a", labels={"nvidia.com/gpu.product": "H100"}), pod("old", nodeName="a")):
        kube.create(each)
    assert not (await watch(kube, kube.kubeconfig, 1000)).frames[0].start_over
    kube.create(pod("brief", nodeName="a"))
    for each in (pod("brief"), pod("old"), node("a")):
        kube.delete(each, grace_seconds=0)
    young = kube.create(pod("young", nodeName="b"))

    async with proxied(kube, tmp_path) as proxy:
        proxy.fail(pod_watch, expired_in_stream, times=watch_expires)
        stream = await watch(kube, proxy.kubeconfig, 0)
    engine = Engine(CLUSTER, Settings(), mode="observe")
    records = [record for frame in stream.frames for record in engine.apply(frame).records]
    rows = {each.pod: each for each in records if isinstance(each, Allocation)}

    assert stream.frames[0].start_over
    assert rows["old"].end and rows["old"].model == "H100"
    assert rows["young"].end is None
    assert watch_expires or rows["brief"].end
    censuses = {tuple(each.names) for each in records if isinstance(each, Census) and each.of == "pods"}
    assert censuses == {(young["metadata"]["uid"],)}
    if not watch_expires:
        assert not (await watch(kube, kube.kubeconfig, 500)).frames[0].start_over
