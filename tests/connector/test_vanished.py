import json

import pytest

from streams.messages.frames import Delete, ListEnd
from tests.support.connector import connected
from tests.support.servers.proxy import expired_in_stream, pod_watch, status
from tools.stack.manifests import pod

ENDED = {"name": "main", "state": {"terminated": {"finishedAt": "2026-03-02T10:00:00Z", "exitCode": 0}}}


@pytest.mark.parametrize("compacted", [False, True])
async def test_pods_that_vanished_while_the_watch_expired_get_their_last_states(kube, proxy, compacted):
    done, forced, _ = (kube.create(pod(name, nodeName="n")) for name in ("done", "forced", "stays"))
    async with connected(kube.kubeconfig) as before:
        pass
    kube.patch(done, {"status": {"phase": "Succeeded", "containerStatuses": [ENDED]}}, "status")
    kube.delete(done)
    kube.delete(forced)
    kube.create(pod("done"))
    proxy.fail(pod_watch, expired_in_stream)
    if compacted:
        proxy.fail(lambda request: "resourceVersionMatch" in request.query, status(410))
    async with connected(proxy.kubeconfig, resume=before.resume) as stream:
        pass

    last = {
        each["metadata"]["name"]: each
        for each in (json.loads(bytes(e.object)) for e in stream.events(Delete))
    }
    assert stream.events(ListEnd, "Pod")[0].count == 2
    if compacted:
        assert last == {}
    else:
        assert last.keys() == {"done", "forced"}
        assert last["done"]["status"]["phase"] == "Succeeded"
        assert last["forced"]["metadata"]["deletionGracePeriodSeconds"] == 0
