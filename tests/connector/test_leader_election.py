import asyncio

import pytest

from streams.connector import LeaseLostError, Resume
from streams.errors import SlotstreamError
from streams.messages.frames import Synced
from tests.support.connector import connected, eventually, on
from tests.support.servers.kubernetes import node_of
from tests.support.servers.proxy import binding, proxied, status
from tools.stack.manifests import pod


def lease_request(request):
    return "/leases" in request.path


async def test_a_standby_is_silent_until_the_holder_stops_and_reads_its_resume_point_then(kube):
    asked = []

    async def resume():
        asked.append(bool(first.task.cancelling()))
        return Resume(0, 0, {})

    async with (
        connected(
            kube.kubeconfig, use_lease=True, resume=Resume(2**50, 1, {}), lease_duration="10m"
        ) as first,
        connected(kube.kubeconfig, use_lease=True, resume=resume, wait=False) as second,
    ):
        await second.until(lambda: second.connector.waiting_for() == [])
        assert (second.frames, asked) == ([], [])
        first.task.cancel()
        await second.until(lambda: second.events(Synced))
    assert asked == [True]
    assert second.frames[0].term == first.frames[0].term + 1 == 2**50 + 2


async def test_a_holder_that_is_cut_off_stops_writing_and_is_replaced(kube, tmp_path):
    waiting = kube.create(pod("a"))
    async with proxied(kube, tmp_path) as proxy:
        with pytest.raises(LeaseLostError, match="taken over"):
            async with connected(proxy.kubeconfig, "bind", use_lease=True, lease_duration="3s") as first:
                proxy.fail(lease_request, status(503), times=1000)
                async with connected(kube.kubeconfig, use_lease=True) as second:
                    first.place(on("n", waiting))
                    await asyncio.sleep(0.2)
                    proxy.faults.clear()
                    await eventually(first.task.done)
    assert not proxy.seen(binding) and node_of(kube, waiting) is None
    assert second.frames[0].term > first.frames[0].term


async def test_a_second_binder_under_another_name_is_refused_until_the_first_has_gone(kube):
    other = {"use_lease": True, "lease_name": "other"}
    async with connected(kube.kubeconfig, "bind", use_lease=True):
        with pytest.raises(SlotstreamError, match="kube-system/slotstream-test already binds these pods"):
            async with connected(kube.kubeconfig, "bind", **other):
                pass
        async with connected(kube.kubeconfig, "observe", **other) as observer:
            assert observer.events(Synced)
    async with connected(kube.kubeconfig, "bind", **other) as successor:
        assert successor.events(Synced)


async def test_a_lease_that_cannot_be_made_is_reported_with_the_remedy(kube):
    with pytest.raises(SlotstreamError, match=r"Lease nowhere/slotstream-test.*kubernetes\.leaseNamespace"):
        async with connected(kube.kubeconfig, use_lease=True, lease_namespace="nowhere"):
            pass


@pytest.mark.parametrize("use_lease", [True, False])
async def test_rejected_credentials_end_the_connector_at_its_start(kube, tmp_path, use_lease):
    with pytest.raises(SlotstreamError, match=r"401.*use credentials"):
        async with connected(
            kube.write_kubeconfig(tmp_path / "config", {"token": "wrong"}), use_lease=use_lease
        ):
            pass
