import asyncio
import base64
import json
import time
from contextlib import suppress

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from streams.agents.worker import Worker
from streams.errors import InvalidInputError, SlotstreamError
from streams.kafka import monitor
from streams.kafka.changelog import ChangelogPartition
from streams.kafka.client import KafkaClient
from streams.kafka.hedging import first_answer
from streams.kafka.security import PASSWORD_VARIABLE
from streams.pipeline.live_settings import LiveSettings
from streams.pipeline.retry import Retrier
from streams.settings import Settings
from tests.support.connector import running
from tests.support.servers.kafka import PASSWORD, USER, eventually


@pytest.fixture
async def admin(kafka):
    admin = AIOKafkaAdminClient(bootstrap_servers=kafka.server.address)
    await admin.start()
    yield admin
    await admin.close()


async def config_of(admin, topic):
    [answer] = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, topic)])
    return {entry[0]: entry[1] for entry in answer.resources[0][4]}


async def create(admin, name, partitions):
    async def exists():
        return name in await admin.list_topics()

    await admin.create_topics([NewTopic(name, partitions, 1, topic_configs={"retention.ms": "12345678"})])
    await eventually(exists)


async def test_missing_topics_are_created_and_a_harmless_retention_is_kept(kafka, admin):
    await create(admin, f"{kafka.prefix}.cluster-events", 3)
    async with kafka.client() as client:
        topics = client.topics
    assert (await config_of(admin, topics.frames))["retention.ms"] == "12345678"
    assert (await config_of(admin, topics.ledger))["retention.ms"] == "-1"
    for described in await admin.describe_topics(list(topics.changelogs)):
        assert len(described["partitions"]) == 3
        assert (await config_of(admin, described["topic"]))["cleanup.policy"] == "compact"


async def test_a_policy_that_loses_data_is_mended_and_other_settings_stay(kafka, admin):
    for name in ("ledger", "objects"):
        await create(admin, f"{kafka.prefix}.{name}", 2)
    described = await KafkaClient(kafka.server.address, kafka.settings(), Retrier(0)).describe()
    assert len(described.wrong_policies) == 2

    async def mended():
        ledger, objects = [await config_of(admin, name) for name in (topics.ledger, topics.objects)]
        found = ledger["retention.ms"], objects["cleanup.policy"], objects["retention.ms"]
        return found == ("-1", "compact", "12345678")

    async with kafka.client() as client:
        topics = client.topics
    await eventually(mended, 10)


async def test_a_topic_with_too_few_copies_is_refused(kafka):
    async with kafka.client():
        pass
    with pytest.raises(InvalidInputError, match=r"fewer than 3 copies.*kafka.replicationFactor: 1"):
        async with kafka.client(replicationFactor=3):
            pass


async def test_topic_settings_can_be_changed_or_left_out(kafka, admin):
    with pytest.raises(SlotstreamError, match=r"no.such.*kafka.topicConfig"):
        async with kafka.client(topicConfig={"no.such": 1}):
            pass
    async with kafka.client(topicConfig={"max.message.bytes": 8388608, "segment.ms": None}) as client:
        config = await config_of(admin, client.topics.objects)
    assert (config["max.message.bytes"], config["segment.ms"]) == ("8388608", "604800000")


async def test_a_wrong_clock_dates_no_record(kafka):
    async with kafka.client() as client, AIOKafkaProducer(bootstrap_servers=kafka.server.address) as producer:
        for days in (-5, 5):
            wrong = round(1000 * (time.time() + days * 86400))
            await producer.send_and_wait(client.topics.frames, b"", timestamp_ms=wrong)
    ages = [time.time() - each.timestamp / 1000 for each in await kafka.records("cluster-events")]
    assert ages == pytest.approx([0, 0], abs=600)


async def test_a_reader_whose_offset_is_reset_repeats_nothing(kafka, monkeypatch):
    seek, resets = AIOKafkaConsumer.seek, [0]
    monkeypatch.setattr(
        AIOKafkaConsumer, "seek", lambda self, source, to: seek(self, source, resets.pop() if resets else to)
    )
    async with kafka.client() as client:
        source = client.partition_of(client.topics.objects, "a")
        await client.write(source, [(b"key", b"")] * 5)
        assert [each.offset async for batch in client.read(source, 3, 5) for each in batch] == [3, 4]


@pytest.fixture
def quick_monitor(monkeypatch):
    monkeypatch.setattr(monitor, "_PING_SECONDS", 0.1)
    monkeypatch.setattr(monitor, "_SECOND_LOOK_SECONDS", 0.5)


async def delete(admin, topic):
    async def gone():
        return topic not in await admin.list_topics()

    await admin.delete_topics([topic])
    await eventually(gone)


async def test_a_deleted_topic_ends_the_process_and_is_not_made_with_defaults(kafka, admin, quick_monitor):
    async with kafka.client() as client:
        ledger = client.partition_of(client.topics.ledger, "a")
        await delete(admin, ledger.topic)
        async with running(client.write(ledger, [(b"a", b"row")])):
            with pytest.raises(SlotstreamError, match="ledger has been deleted"):
                await monitor.TopicMonitor(client).run()
            assert ledger.topic not in await admin.list_topics()


async def test_a_topic_that_another_process_made_again_is_noticed_and_gets_no_partial_state(
    kafka, admin, quick_monitor
):
    async with kafka.client() as client:
        source, watcher = client.partition_of(client.topics.objects, "a"), monitor.TopicMonitor(client)
        objects = ChangelogPartition(client, source)
        await objects.write((f"a/Pod/{index}", b"{}") for index in range(10))
        with suppress(TimeoutError):
            await asyncio.wait_for(watcher.run(), 1)
        await delete(admin, source.topic)
        async with kafka.client():
            pass
        with pytest.raises(SlotstreamError, match="objects has lost records"):
            await asyncio.wait_for(watcher.run(), 30)
        with pytest.raises(SlotstreamError, match="deleted and made again"):
            await objects.write([("a/Cursor/", b"{}")])
    assert await kafka.table("objects") == {}


async def test_added_partitions_move_no_cluster(kafka, admin, quick_monitor):
    async with kafka.client() as client:
        places = {name: client.partition_of(client.topics.objects, name) for name in "abcdef"}
        for name, source in places.items():
            await client.write(source, [(f"{name}/Cursor/".encode(), b"{}")])
        async with kafka.client():
            pass
        await admin.create_partitions({topic: NewPartitions(5) for topic in client.topics.configs()})
        with pytest.raises(SlotstreamError, match="now has 5 partitions, not 2"):
            await monitor.TopicMonitor(client).run()
    with pytest.raises(InvalidInputError, match=r"kafka\.partitionsInUse"):
        async with kafka.client():
            pass
    async with kafka.client(partitionsInUse=2) as client:
        assert {name: client.partition_of(client.topics.objects, name) for name in places} == places


async def test_a_question_passes_over_brokers_that_are_down_or_silent():
    async def down():
        raise ConnectionError

    brokers = iter([down, asyncio.Event().wait, lambda: asyncio.sleep(0, "here")])
    assert await first_answer(lambda: next(brokers)()) == "here"
    with pytest.raises(ConnectionError):
        await first_answer(down)


async def test_a_changelog_with_another_number_of_partitions_is_refused(kafka, admin):
    await create(admin, f"{kafka.prefix}.jobs", 5)
    with pytest.raises(InvalidInputError, match="jobs needs as many partitions"):
        async with kafka.client():
            pass


async def test_more_copies_than_brokers_is_refused_and_not_retried(kafka):
    with pytest.raises(SlotstreamError, match="cannot create") as refusal:
        async with kafka.client(replicationFactor=2):
            pass
    assert refusal.type is SlotstreamError


@pytest.mark.parametrize("compression", ["none", "zstd"])
async def test_more_than_one_batch_is_written_and_read_in_order(kafka, compression):
    pairs = [(b"%d" % index, b"x" * 3000) for index in range(1000)] + [
        (b"big", b"y" * 3_000_000),
        (b"0", None),
    ]
    async with kafka.client(compression=compression) as client:
        partition = client.partition_of(client.topics.objects, "a")
        assert await client.write(partition, pairs) == range(1002)
        assert [
            (each.key, each.value) async for batch in client.read(partition, 0, 1002) for each in batch
        ] == pairs


@pytest.mark.parametrize("hosts", ["", "a:1,", "http://a:1", "user:secret@a:1", "a:port"])
def test_hosts_that_are_not_addresses_are_refused_without_being_repeated(hosts):
    with pytest.raises(
        InvalidInputError, match=r"^--kafka takes HOST:PORT, or several with commas between them$"
    ):
        KafkaClient(hosts, Settings(), Retrier(0))


def unsigned_token():
    """The broker's default validator for OAUTHBEARER takes these."""
    parts = {"alg": "none"}, {"sub": USER, "iat": int(time.time()) - 5, "exp": int(time.time()) + 600}
    return "".join(
        base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts
    )


@pytest.fixture
def secured(kafka, kafka_certificates, monkeypatch):
    monkeypatch.setenv(PASSWORD_VARIABLE, PASSWORD)

    def secured(sasl, trusted=True):
        tls = {"caFile": str(kafka_certificates / "ca.pem")} if trusted else {}
        tls |= {} if sasl else {"certFile": str(kafka_certificates / "client.pem")}
        settings = kafka.settings(tls=tls, sasl=sasl, partitions=1)
        return KafkaClient(
            kafka.server.listeners["SASL_SSL" if sasl else "SSL"], settings, Retrier(60)
        ), settings

    return secured


@pytest.mark.parametrize(
    "sasl",
    [
        None,
        {"mechanism": "PLAIN", "username": USER},
        {"mechanism": "SCRAM-SHA-512", "username": USER},
        {"mechanism": "OAUTHBEARER", "tokenProvider": f"{__name__}:unsigned_token"},
    ],
    ids=["client certificate", "PLAIN", "SCRAM", "OAUTHBEARER"],
)
async def test_a_worker_reads_and_writes_over_tls_and_sasl(kafka, secured, sasl):
    client, settings = secured(sasl)
    async with client:
        await client.connect()
        await client.write(client.partition_of(client.topics.frames, "a"), [(b"a", b"no frame")])
        async with running(Worker(client, LiveSettings(settings)).run()):
            assert await eventually(lambda: kafka.records("dead-letters"))


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256"])
async def test_a_password_file_wins_and_a_wrong_password_is_not_shown(secured, tmp_path, mechanism):
    file = tmp_path / "password"
    sasl = {"mechanism": mechanism, "username": USER, "passwordFile": str(file)}
    file.write_text(f"{PASSWORD}\r\n")
    async with secured(sasl)[0] as client:
        await client.connect()
    file.write_text("wrong-guess")
    with pytest.raises(SlotstreamError, match=r"Kafka at .*Authentication failed") as refusal:
        await secured(sasl)[0].connect()
    assert refusal.type is SlotstreamError and "wrong-guess" not in str(refusal.value)


async def test_an_unknown_certificate_is_refused(secured):
    with pytest.raises(SlotstreamError, match="certificate verify failed"):
        await secured(None, trusted=False)[0].connect()
