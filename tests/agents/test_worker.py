import asyncio
import json
import time
from contextlib import AsyncExitStack

import msgspec
import pytest
import urllib3
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete
from prometheus_client import CollectorRegistry

from streams.agents import partition as partition_module
from streams.agents import worker as worker_module
from streams.agents.engines import Changelogs, Engines
from streams.agents.processor import PartitionProcessor
from streams.agents.worker import Worker
from streams.api import Health, serve
from streams.engine import Engine
from streams.kafka.changelog import ChangelogPartition
from streams.kafka.transport import KafkaTransport
from streams.kube.kinds import KINDS
from streams.kube.pruning import Pruner
from streams.messages.frames import Delete, Frame, PastUse, Put, Synced, UsageSnapshot
from streams.pipeline.live_settings import LiveSettings
from streams.settings import Settings
from streams.timestamps import HOUR
from tests.support.connector import running
from tests.support.recordings import MONDAY, pod
from tests.support.servers.kafka import eventually
from tools.stack.manifests import node
from tools.stack.processes import free_ports


@pytest.fixture(autouse=True)
def quick_checkpoints(monkeypatch):
    monkeypatch.setattr(partition_module, "CHECKPOINT_SECONDS", 0.1)


@pytest.fixture
async def client(kafka):
    async with kafka.client() as client:
        yield client


class Cluster:
    """Stands in for a connector."""

    def __init__(self, client, name="a", mode="observe", term=1):
        self.client, self.name, self.term, self.sequence = client, name, term, 0
        self.transport = KafkaTransport(client, name, mode)

    async def send(self, *manifests, gone=(), hour=0):
        pruner, now = Pruner(Settings()), MONDAY + hour * HOUR
        events = [
            shape(each["kind"], msgspec.Raw(pruner.prune(KINDS[each["kind"]], each)))
            for shape, objects in ((Put, manifests), (Delete, gone))
            for each in objects
        ]
        events += [] if self.sequence else [Synced()]
        self.sequence += 1
        place = {"cluster": self.name, "term": self.term, "sequence": self.sequence}
        versions = {"Pod": str(self.sequence)}
        return await self.transport.send(
            Frame(**place, time=now, healthy=now, versions=versions, events=events)
        )

    async def committed(self):
        return await self.client.committed(self.client.topics.worker_group, self.transport.frames)

    async def settle(self, *manifests, **options):
        offset = await self.send(*manifests, **options)

        async def passed():
            return await self.committed() > offset

        await eventually(passed)


def working(kafka, client):
    return running(Worker(client, LiveSettings(kafka.settings())).run())


async def values(kafka, topic):
    return [json.loads(record.value) for record in await kafka.records(topic)]


async def delete_frames(kafka, cluster, before):
    admin = AIOKafkaAdminClient(bootstrap_servers=kafka.server.address)
    await admin.start()
    await admin.delete_records({cluster.transport.frames: RecordsToDelete(before)})
    await admin.close()


def test_fausts_kafka_driver_loads():
    """With aiokafka 0.15, `import faust` works and this does not."""
    from faust.transport import by_url

    assert by_url("kafka://").__module__ == "faust.transport.drivers.aiokafka"


async def test_a_new_worker_carries_on_from_the_changelog_alone(kafka, client):
    cluster = Cluster(client)
    async with working(kafka, client):
        await cluster.settle(node("n0"), pod("p", gpus=3), pod("q", gpus=2))
    await delete_frames(kafka, cluster, await cluster.committed())
    position = await cluster.transport.last_position()
    assert (position.term, position.sequence, position.versions) == (1, 1, {"Pod": "1"})
    # As left by a worker that died between two tables.
    await client.write(client.partition_of(client.topics.jobs, "a"), [(b"a/ml/ghost", b"{}")])

    async with working(kafka, client):
        await cluster.settle(gone=[pod("p", gpus=3)], hour=2)

    assert (await kafka.table("nodes"))["a/n0"]["usedGpus"] == 2
    assert list(await kafka.table("jobs")) == ["a/ml/q"]
    assert "a/Pod/uid-p" not in await kafka.table("objects")
    allocations = [each for each in await values(kafka, "ledger") if each.get("uid") == "uid-p"]
    assert [each["end"] for each in allocations] == [None, MONDAY + 2 * HOUR]
    assert not await values(kafka, "control")


async def test_frames_that_kafka_deleted_make_every_cluster_of_the_partition_list_afresh(kafka):
    async with kafka.client(partitions=1) as client:
        one, other = Cluster(client, "a"), Cluster(client, "b")
        async with working(kafka, client):
            await one.send(node("n0"))
            await other.settle(node("n0"))
        await delete_frames(kafka, one, await one.send(pod("lost")) + 1)
        async with working(kafka, client):
            await other.settle()
    requests = {(each["type"], each["cluster"]) for each in await values(kafka, "control")}
    assert requests == {("relist", "a"), ("relist", "b")}


async def test_bad_and_skipped_records_stop_nothing_and_lose_nothing(kafka, client, monkeypatch):
    process = PartitionProcessor.process

    async def skip_the_third(self, record):
        if record.offset != 2:
            await process(self, record)

    monkeypatch.setattr(PartitionProcessor, "process", skip_the_third)
    cluster = Cluster(client)
    await client.write(cluster.transport.frames, [(b"a", b"\xffnot a frame"), (b"a", None)])
    await cluster.send(node("n0"))
    async with working(kafka, client):
        await cluster.settle(pod("p"))
    assert [each["place"][-8:] for each in await values(kafka, "dead-letters")] == ["offset 0", "offset 1"]
    assert (await kafka.table("nodes"))["a/n0"]["usedGpus"] == 1
    assert not await values(kafka, "control")


async def test_an_unexpected_error_ends_the_worker_and_commits_nothing(kafka, client, monkeypatch):
    apply = Engine.apply

    def fail_halfway(self, frame):
        apply(self, frame)
        raise ZeroDivisionError

    monkeypatch.setattr(Engine, "apply", fail_halfway)
    cluster = Cluster(client)
    await cluster.send(node("n0"))
    with pytest.raises(ZeroDivisionError):
        await Worker(client, LiveSettings(kafka.settings())).run()
    assert await cluster.committed() == 0
    assert not await kafka.table("objects")


async def test_outputs_come_before_changelogs_and_a_stuck_worker_is_noticed(kafka, client, monkeypatch):
    write, released = client.write, asyncio.Event()

    async def hold_the_ledger(partition, *arguments):
        if partition.topic == client.topics.ledger:
            await released.wait()
        return await write(partition, *arguments)

    monkeypatch.setattr(client, "write", hold_the_ledger)
    monkeypatch.setattr(worker_module, "_STUCK_SECONDS", 1)
    cluster, worker = Cluster(client), Worker(client, LiveSettings(kafka.settings()))

    async def has_committed(offset):
        return await cluster.committed() == offset

    async def stuck(expected):
        return bool(worker.faults()) == expected

    async with running(worker.run()):
        await cluster.send(node("n0"), pod("p"))
        await eventually(lambda: kafka.records("scheduling-events"))
        await eventually(lambda: stuck(True))
        assert (await cluster.committed(), await kafka.table("objects")) == (0, {})
        released.set()
        await eventually(lambda: stuck(False))
        # The second frame is the worker's own, with its policy.
        await eventually(lambda: has_committed(2))


async def test_what_a_deposed_worker_writes_to_the_tables_is_overruled(kafka, client):
    cluster = Cluster(client)
    async with working(kafka, client):
        await cluster.settle(node("n0"), pod("p"))
        stale = {name: await kafka.records(name) for name in ("nodes", "jobs", "objects")}
        await cluster.settle(gone=[pod("p")], hour=1)
        for name, records in stale.items():
            partition = client.partition_of(f"{kafka.prefix}.{name}", "a")
            await client.write(partition, [(each.key, each.value) for each in records if b"/" in each.key])
        await cluster.settle(hour=2)
        await cluster.settle(hour=3)
    assert (await kafka.table("nodes"))["a/n0"]["usedGpus"] == 0
    assert not await kafka.table("jobs")
    assert "a/Pod/uid-p" not in await kafka.table("objects")


async def test_changelogs_may_take_longer_to_load_than_a_session_lasts(kafka, client, monkeypatch):
    load = ChangelogPartition.load

    async def load_slowly(self):
        await asyncio.sleep(1.2)
        await load(self)

    monkeypatch.setattr(ChangelogPartition, "load", load_slowly)
    async with running(Worker(client, LiveSettings(kafka.settings(sessionTimeout="3s"))).run()):
        await Cluster(client).settle(node("n0"))
    assert list(await kafka.table("nodes")) == ["a/n0"]


@pytest.mark.parametrize("learns_from", ["the group", "the fence"])
async def test_a_worker_that_wakes_up_deposed_writes_no_table(kafka, client, learns_from):
    async def commit(*_):
        return learns_from != "the group"

    cluster = Cluster(client)
    await cluster.send(node("n0"), pod("p"))
    changelogs, successors = (Changelogs.of(client, cluster.transport.frames.partition) for _ in range(2))
    await changelogs.objects.write_fence()
    settings = kafka.settings(sessionTimeout="2ms")
    processor = PartitionProcessor(client, Engines(client, LiveSettings(settings), changelogs, 0), commit)
    [record] = await kafka.records("cluster-events")
    await processor.process(record)
    if learns_from == "the fence":
        await successors.objects.write_fence()
    await asyncio.sleep(0.01)
    await processor.checkpoint_as_owner()
    assert processor.committed == 0
    assert [await kafka.table(name) for name in ("nodes", "jobs", "objects")] == [{}, {}, {}]


async def test_each_cluster_is_run_in_its_connectors_mode(kafka, client):
    async with working(kafka, client):
        for name, mode in ("a", "observe"), ("b", "bind"), ("c", "observe"):
            await Cluster(client, name, mode).settle(node("n0"), pod("p"))
        await Cluster(client, "c", "bind", term=2).settle(pod("q"))
    assert {each["cluster"] for each in await values(kafka, "control") if each["type"] == "epoch"} == {
        "b",
        "c",
    }
    assert (await kafka.table("nodes"))["c/n0"]["usedGpus"] == 2


async def test_a_usage_snapshot_that_comes_before_its_clusters_first_frame_is_kept(kafka, client):
    cluster = Cluster(client, mode="shadow")
    snapshot = UsageSnapshot(MONDAY, [PastUse("default", "alice", 5.0, {})])
    await cluster.transport.send(Frame(cluster="a", term=0, sequence=0, time=MONDAY, events=[snapshot]))
    async with working(kafka, client):
        await cluster.settle(node("n0"))
    assert (await kafka.table("objects"))["a/Usage/"]["object"]["uses"][0]["user"] == "alice"


async def test_clusters_move_between_workers_that_come_and_go(kafka, client):
    clusters = [Cluster(client, name) for name in "abcde"]
    assert len({cluster.transport.frames for cluster in clusters}) == 2

    async def hour_passes(hour):
        gone = [pod(f"p{hour - 1}", start=MONDAY + (hour - 1) * HOUR)] if hour else []
        started = pod(f"p{hour}", start=MONDAY + hour * HOUR)
        await asyncio.gather(*(each.settle(node("n0"), started, gone=gone, hour=hour) for each in clusters))

    async def both_work():
        return not second.waiting_for() and len(await client.members(client.topics.worker_group)) == 2

    second = Worker(client, LiveSettings(kafka.settings()))
    async with AsyncExitStack() as later:
        async with working(kafka, client):
            await hour_passes(0)
            await later.enter_async_context(running(second.run()))
            await hour_passes(1)
            await eventually(both_work)
            await hour_passes(2)
        await hour_passes(3)

    closed = [each for each in await values(kafka, "ledger") if each["type"] == "allocation" and each["end"]]
    assert {(each["cluster"], each["uid"], each["end"] - each["start"]) for each in closed} == {
        (name, f"uid-p{hour}", HOUR) for name in "abcde" for hour in range(3)
    }
    assert sorted(await kafka.table("jobs")) == [f"{name}/ml/p3" for name in "abcde"]
    assert not await values(kafka, "control")


async def test_a_connector_resumes_from_the_highest_term_and_not_from_a_late_frame(client):
    deposed, current = Cluster(client, term=1), Cluster(client, term=2)
    assert await current.transport.last_position() is None
    for sender in deposed, current, current, deposed, Cluster(client, term=0):
        await sender.send()
    position = await current.transport.last_position()
    assert (position.term, position.sequence) == (2, 2)


async def test_a_standby_takes_over_with_the_engines_that_it_has_built(kafka, client, caplog):
    caplog.set_level("INFO", "streams.agents")
    cluster, standby = Cluster(client), Worker(client, LiveSettings(kafka.settings()))

    async def is_warm():
        return not standby.waiting_for() and standby.built()

    async with AsyncExitStack() as later:
        async with working(kafka, client):
            await cluster.settle(node("n0"), pod("p", gpus=3))
            await later.enter_async_context(running(standby.run()))
            await eventually(is_warm)
            await cluster.settle(pod("q", gpus=2))
        await cluster.settle(gone=[pod("p", gpus=3)], hour=2)
    takeovers = [each.partition("mode")[2] for each in caplog.messages if each.startswith("Took up")]
    assert takeovers == ["", ", from standing by"]
    assert (await kafka.table("nodes"))["a/n0"]["usedGpus"] == 2
    allocations = [each for each in await values(kafka, "ledger") if each.get("uid") == "uid-p"]
    assert [each["end"] for each in allocations] == [None, MONDAY + 2 * HOUR]


async def test_a_cycle_that_outlasts_the_session_fails_no_probe(kafka, client, monkeypatch):
    schedule, answers, address = Engine.schedule, [], f"127.0.0.1:{free_ports(1)[0]}"

    def probe_for_long(engine):
        while len(answers) < 8:
            time.sleep(0.5)
            path = ("healthz", "readyz")[len(answers) % 2]
            answers.append(
                urllib3.request("GET", f"http://{address}/{path}", timeout=10, retries=False).status
            )
        return schedule(engine)

    monkeypatch.setattr(Engine, "schedule", probe_for_long)
    settings = kafka.settings(sessionTimeout="3s")
    worker = Worker(client, LiveSettings(settings))
    health = Health(worker.faults, worker.waiting_for, CollectorRegistry(), list)
    async with serve(None, settings, address, health), running(worker.run()):
        await Cluster(client, mode="shadow").settle(node("n0"))
    assert answers == [200] * 8


async def test_offsets_and_fences_of_deleted_topics_hide_nothing_in_the_new_ones(kafka, client):
    cluster = Cluster(client)
    async with client.consumer(group_id=client.topics.worker_group) as late_worker:
        late_worker.assign([cluster.transport.frames])
        await late_worker.commit({cluster.transport.frames: 5000})
    objects = client.partition_of(client.topics.objects, "a")
    await client.write(objects, [(b"a/Pod/stale", b"{}")], [("slotstream-writer", b"4000 7")])
    await cluster.send(node("n0"), pod("p", gpus=3))
    async with working(kafka, client):
        await eventually(lambda: kafka.table("nodes"), 20)
        await cluster.settle()
    assert (await kafka.table("nodes"))["a/n0"]["usedGpus"] == 3
    assert "a/Pod/stale" not in await kafka.table("objects")
