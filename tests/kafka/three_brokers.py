"""Three brokers, each of which is lost in turn. It takes minutes, so only `make chaos` collects this file."""

import os
import signal
import time
from itertools import count, pairwise

import pytest
from aiokafka.admin import AIOKafkaAdminClient

from tests.support.servers.kafka import Running, eventually
from tools.stack.kafka import kafka_cluster
from tools.stack.manifests import node, pod

_LONGEST_STALL_SECONDS = 15
_SECONDS_LOST = 30
_SECONDS_READY = 10


async def partitions(broker):
    """Of slotstream's topics, and of the groups' offsets."""
    admin = AIOKafkaAdminClient(bootstrap_servers=broker.address)
    try:
        await admin.start()
        return [each for topic in await admin.describe_topics() for each in topic["partitions"]]
    finally:
        await admin.close()


def keep_binding(kube, run, names, seconds):
    """Submits one pod after another. Returns the longest wait, and what /readyz refused towards the end."""
    moments, refusals, end = [time.monotonic()], set(), time.monotonic() + seconds
    while moments[-1] < end:
        made = kube.create(pod(next(names)))
        run.wait_until(lambda: kube.get(made)["spec"].get("nodeName"), "a binding")  # noqa: B023
        moments.append(time.monotonic())
        kube.delete(made)
        if moments[-1] > end - _SECONDS_READY and (answer := run.get("/readyz"))[0] != 200:
            refusals.add(answer)
        time.sleep(0.2)
    return round(max(later - earlier for earlier, later in pairwise(moments)), 1), refusals


@pytest.mark.timeout(900)
async def test_topics_get_three_copies_and_any_broker_may_be_lost(kube, tmp_path):
    kube.create(node("a", 64))
    names, stalls, refusals = (f"pod-{number}" for number in count()), {}, {}
    with kafka_cluster(3) as brokers:
        hosts = ",".join(each.address for each in brokers)
        options = ["--kafka", hosts, "--mode", "bind", "--kubeconfig", kube.kubeconfig, "--data", tmp_path]

        async def is_whole():
            found = await partitions(brokers[0])
            return {(len(each["replicas"]), len(each["isr"])) for each in found} == {(3, 3)}

        brokers[0].process.start()
        brokers[0].wait_until_ready()
        with Running("slotstream", options, tmp_path) as run:
            run.wait_for_log("start the other brokers")
            assert await partitions(brokers[0]) == []
            for broker in brokers[1:]:
                broker.process.start()
            run.wait_until_ready()
            for fault in signal.SIGSTOP, signal.SIGKILL:
                for broker in brokers:
                    await eventually(is_whole, 120)
                    keep_binding(kube, run, names, 3)
                    os.kill(broker.process.pid, fault)
                    case = f"{fault.name} to {broker.process.name}"
                    stalls[case], refusals[case] = keep_binding(kube, run, names, _SECONDS_LOST)
                    print(f"{case}: the longest stall was {stalls[case]} s", flush=True)
                    if fault == signal.SIGSTOP:
                        os.kill(broker.process.pid, signal.SIGCONT)
                    else:
                        broker.process.kill()
                        broker.process.start()
                    broker.wait_until_ready()
    assert not any(refusals.values()), refusals
    assert max(stalls.values()) < _LONGEST_STALL_SECONDS, stalls
