import asyncio
import json
from contextlib import AsyncExitStack

import msgspec
import pytest
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete

from streams.agents import worker as worker_module
from streams.agents.partition import PartitionProcessor, Tables
from streams.agents.worker import Worker
from streams.engine import Engine
from streams.kafka.changelog import ChangelogPartition
from streams.kafka.transport import KafkaTransport
from streams.kube.kinds import KINDS
from streams.kube.pruning import Pruner
from streams.messages.frames import Delete, Frame, PastUse, Put, Synced, UsageSnapshot
from streams.settings import Settings
from streams.timestamps import HOUR
from tests.support.connector import running
from tests.support.recordings import MONDAY, pod
from tests.support.servers.kafka import eventually
from tools.stack.manifests import node


@pytest.fixture(autouse=True)
def quick_checkpoints(monkeypatch):
    monkeypatch.setattr(worker_module, "SAVE_SECONDS", 0.1)


@pytest.fixture
async def broker(kafka):
    async with kafka.broker() as broker:
        yield broker


class Cluster:
    """Stands in for a connector."""

    def __init__(self, broker, name="a", mode="observe", term=1):
        self.broker, self.name, self.term, self.sequence = broker, name, term, 0
        self.link = KafkaTransport(broker, name, mode)

    async def send(self, *manifests, gone=(), hour=0):
        pruner, time = Pruner(Settings()), MONDAY + hour * HOUR
        events = [
            shape(each["kind"], msgspec.Raw(pruner.prune(KINDS[each["kind"]], each)))
            for shape, objects in ((Put, manifests), (Delete, gone))
            for each in objects
        ]
        events += [] if self.sequence else [Synced()]
        self.sequence += 1
        place = {"cluster": self.name, "term": self.term, "sequence": self.sequence}
        versions = {"Pod": str(self.sequence)}
        return await self.link.send(Frame(**place, time=time, healthy=time, versions=versions, events=events))

    async def committed(self):
        return await self.broker.committed(self.broker.topics.worker_group, self.link.frames)

    async def settle(self, *manifests, **options):
        offset = await self.send(*manifests, **options)

        async def passed():
            return await self.committed() > offset

        await eventually(passed)


def working(kafka, broker, **options):
    return running(Worker(broker, kafka.settings(), **options).run())


async def values(kafka, topic):
    return [json.loads(record.value) for record in await kafka.records(topic)]


async def delete_frames(kafka, cluster, before):
    admin = AIOKafkaAdminClient(bootstrap_servers=kafka.server.address)
    await admin.start()
    await admin.delete_records({cluster.link.frames: RecordsToDelete(before)})
    await admin.close()


def test_fausts_kafka_driver_loads():
    """With aiokafka 0.15, `import faust` works and this does not."""
    from faust.transport import by_url

    assert by_url("kafka://").__module__ == "faust.transport.drivers.aiokafka"


async def test_a_new_worker_carries_on_from_the_changelog_alone(kafka, broker):
    cluster = Cluster(broker)
    async with working(kafka, broker):
        await cluster.settle(node("n0"), pod("p", gpus=3), pod("q", gpus=2))
    await delete_frames(kafka, cluster, await cluster.committed())
    position = await cluster.link.last_position()
    assert (position.term, position.sequence, position.versions) == (1, 1, {"Pod": "1"})
    # As left by a worker that died between two tables.
    await broker.write(broker.partition_of(broker.topics.jobs, "a"), [(b"a/ml/ghost", b"{}")])

    async with working(kafka, broker):
        await cluster.settle(gone=[pod("p", gpus=3)], hour=2)

    assert (await kafka.table("nodes"))["a/n0"]["usedGpus"] == 2
    assert list(await kafka.table("jobs")) == ["a/ml/q"]
    assert not [key for key in await kafka.table("objects") if "uid-p" in key]
    allocations = [each for each in await values(kafka, "ledger") if each.get("uid") == "uid-p"]
    assert [each["end"] for each in allocations] == [None, MONDAY + 2 * HOUR]
    assert not await values(kafka, "control")


async def test_frames_that_kafka_deleted_make_every_cluster_of_the_partition_list_afresh(kafka):
    async with kafka.broker(partitions=1) as broker:
        one, other = Cluster(broker, "a"), Cluster(broker, "b")
        async with working(kafka, broker):
            await one.send(node("n0"))
            await other.settle(node("n0"))
        await delete_frames(kafka, one, await one.send(pod("lost")) + 1)
        async with working(kafka, broker):
            await other.settle()
    requests = {(each["type"], each["cluster"]) for each in await values(kafka, "control")}
    assert requests == {("relist", "a"), ("relist", "b")}


async def test_bad_and_skipped_records_stop_nothing_and_lose_nothing(kafka, broker, monkeypatch):
    take = PartitionProcessor.take

    async def skip_the_third(self, record):
        if record.offset != 2:
            await take(self, record)

    monkeypatch.setattr(PartitionProcessor, "take", skip_the_third)
    cluster = Cluster(broker)
    await broker.write(cluster.link.frames, [(b"a", b"\xffnot a frame"), (b"a", None)])
    await cluster.send(node("n0"))
    async with working(kafka, broker):
        await cluster.settle(pod("p"))
    assert [each["place"][-8:] for each in await values(kafka, "dead-letters")] == ["offset 0", "offset 1"]
    assert (await kafka.table("nodes"))["a/n0"]["usedGpus"] == 1
    assert not await values(kafka, "control")


async def test_an_unexpected_error_ends_the_worker_and_commits_nothing(kafka, broker, monkeypatch):
    apply = Engine.apply

    def fail_halfway(self, frame):
        apply(self, frame)
        raise ZeroDivisionError

    monkeypatch.setattr(Engine, "apply", fail_halfway)
    cluster = Cluster(broker)
    await cluster.send(node("n0"))
    with pytest.raises(ZeroDivisionError):
        await Worker(broker, kafka.settings()).run()
    assert await cluster.committed() == 0
    assert not await kafka.table("objects")


async def test_outputs_come_before_tables_and_a_stuck_worker_is_noticed(kafka, broker, monkeypatch):
    write, released = broker.write, asyncio.Event()

    async def hold_the_ledger(to, *arguments):
        if to.topic == broker.topics.ledger:
            await released.wait()
        return await write(to, *arguments)

    monkeypatch.setattr(broker, "write", hold_the_ledger)
    monkeypatch.setattr(worker_module, "_STUCK_SECONDS", 1)
    cluster, worker = Cluster(broker), Worker(broker, kafka.settings())

    async def stuck(expected):
        return bool(worker.faults()) == expected

    async with running(worker.run()):
        await cluster.send(node("n0"), pod("p"))
        await eventually(lambda: kafka.records("scheduling-events"))
        await eventually(lambda: stuck(True))
        assert (await cluster.committed(), await kafka.table("objects")) == (0, {})
        released.set()
        await eventually(lambda: stuck(False))
        assert await cluster.committed() == 1


async def test_what_a_deposed_worker_writes_to_the_tables_is_overruled(kafka, broker):
    cluster = Cluster(broker)
    async with working(kafka, broker):
        await cluster.settle(node("n0"), pod("p"))
        stale = {name: await kafka.records(name) for name in ("nodes", "jobs", "objects")}
        await cluster.settle(gone=[pod("p")], hour=1)
        for name, records in stale.items():
            to = broker.partition_of(f"{kafka.prefix}.{name}", "a")
            await broker.write(to, [(record.key, record.value) for record in records])
        await cluster.settle(hour=2)
        await cluster.settle(hour=3)
    assert (await kafka.table("nodes"))["a/n0"]["usedGpus"] == 0
    assert not await kafka.table("jobs")
    assert not [key for key in await kafka.table("objects") if "uid-p" in key]


async def test_tables_may_take_longer_to_load_than_a_session_lasts(kafka, broker, monkeypatch):
    load = ChangelogPartition.load

    async def load_slowly(self):
        await asyncio.sleep(1.2)
        await load(self)

    monkeypatch.setattr(ChangelogPartition, "load", load_slowly)
    async with running(Worker(broker, kafka.settings(sessionTimeout="3s")).run()):
        await Cluster(broker).settle(node("n0"))
    assert list(await kafka.table("nodes")) == ["a/n0"]


async def test_a_worker_that_wakes_up_deposed_writes_no_table(kafka, broker):
    async def refuse_to_commit(*_):
        return False

    cluster, topics = Cluster(broker), broker.topics
    await cluster.send(node("n0"), pod("p"))
    shards = (
        ChangelogPartition(broker, broker.partition_of(name, "a"))
        for name in (topics.nodes, topics.jobs, topics.objects)
    )
    settings = kafka.settings(sessionTimeout="2ms")
    partition = PartitionProcessor(
        broker, settings, cluster.link.frames, Tables(*shards), 0, refuse_to_commit, True
    )
    [record] = await kafka.records("cluster-events")
    await partition.take(record)
    await partition.save()
    assert not partition.owned
    assert [await kafka.table(name) for name in ("nodes", "jobs", "objects")] == [{}, {}, {}]


@pytest.mark.parametrize(("may_schedule", "asked"), [(True, {"b", "c"}), (False, set())])
async def test_each_cluster_is_run_in_its_connectors_mode(kafka, broker, may_schedule, asked):
    async with working(kafka, broker, may_schedule=may_schedule):
        for name, mode in ("a", "observe"), ("b", "bind"), ("c", "observe"):
            await Cluster(broker, name, mode).settle(node("n0"), pod("p"))
        await Cluster(broker, "c", "bind", term=2).settle(pod("q"))
    assert {each["cluster"] for each in await values(kafka, "control") if each["type"] == "epoch"} == asked
    assert (await kafka.table("nodes"))["c/n0"]["usedGpus"] == 2


async def test_a_usage_snapshot_that_comes_before_its_clusters_first_frame_is_kept(kafka, broker):
    cluster = Cluster(broker, mode="shadow")
    snapshot = UsageSnapshot(MONDAY, [PastUse("default", "alice", 5.0, {})])
    await cluster.link.send(Frame(cluster="a", term=0, sequence=0, time=MONDAY, events=[snapshot]))
    async with working(kafka, broker):
        await cluster.settle(node("n0"))
    assert (await kafka.table("objects"))["a/Usage/"]["object"]["uses"][0]["user"] == "alice"


async def test_clusters_move_between_workers_that_come_and_go(kafka, broker):
    clusters = [Cluster(broker, name) for name in "abcde"]
    assert len({cluster.link.frames for cluster in clusters}) == 2

    async def hour_passes(hour):
        gone = [pod(f"p{hour - 1}", start=MONDAY + (hour - 1) * HOUR)] if hour else []
        started = pod(f"p{hour}", start=MONDAY + hour * HOUR)
        await asyncio.gather(*(each.settle(node("n0"), started, gone=gone, hour=hour) for each in clusters))

    async def both_work():
        return not second.waiting_for() and len(await broker.members(broker.topics.worker_group)) == 2

    second = Worker(broker, kafka.settings())
    async with AsyncExitStack() as later:
        async with working(kafka, broker):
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


async def test_a_connector_resumes_from_the_highest_term_and_not_from_a_late_frame(broker):
    deposed, current = Cluster(broker, term=1), Cluster(broker, term=2)
    assert await current.link.last_position() is None
    for sender in deposed, current, current, deposed, Cluster(broker, term=0):
        await sender.send()
    position = await current.link.last_position()
    assert (position.term, position.sequence) == (2, 2)
