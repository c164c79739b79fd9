"""A real Apache Kafka, started once per run. Each test has topics of its own, by prefix."""

import asyncio
import json
import socket
import sys
import urllib.error
import urllib.request
import uuid
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec
import pytest
import trustme
from aiokafka import AIOKafkaConsumer, TopicPartition

from streams.kafka.client import KafkaClient
from streams.pipeline.retry import Retrier
from streams.settings import Settings
from tests.support.servers.availability import skip_if_unavailable
from tools.stack.kafka import Kafka
from tools.stack.kafka import kafka as start_kafka
from tools.stack.processes import Process, free_ports

USER, PASSWORD = "alice", "s3cret-for-tests"
_LOGIN = "org.apache.kafka.common.security"


@pytest.fixture(scope="session")
def kafka_certificates(tmp_path_factory):
    """A folder with ca.pem, broker.pem and client.pem; the last two hold their keys."""
    from cryptography.hazmat.primitives import serialization as forms

    folder, authority = tmp_path_factory.mktemp("certificates"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for name, subject in ("broker", "127.0.0.1"), ("client", "client.invalid"):
        issued = authority.issue_cert(subject)
        key = forms.load_pem_private_key(issued.private_key_pem.bytes(), None)
        pkcs8 = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())
        (folder / f"{name}.pem").write_bytes(pkcs8 + issued.cert_chain_pems[0].bytes())
    return folder


@pytest.fixture(scope="session")
def kafka_server(kafka_certificates):
    """Besides plain text it listens on SSL, which wants a client certificate, and on SASL_SSL."""
    logins = {
        "plain": f'plain.PlainLoginModule required user_{USER}="{PASSWORD}"',
        "scram-sha-256": "scram.ScramLoginModule required",
        "scram-sha-512": "scram.ScramLoginModule required",
        "oauthbearer": 'oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker"',
    }
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(kafka_certificates / "broker.pem"),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(kafka_certificates / "ca.pem"),
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": ",".join(logins).upper(),
        "group.min.session.timeout.ms": "1000",
        **{
            f"listener.name.sasl_ssl.{name}.sasl.jaas.config": f"{_LOGIN}.{login};"
            for name, login in logins.items()
        },
    }
    users = [f"--add-scram=SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]" for bits in (256, 512)]
    with skip_if_unavailable(), start_kafka(("SSL", "SASL_SSL"), properties, users) as server:
        yield server


@pytest.fixture
def kafka(kafka_server, tmp_path):
    with ExitStack() as held:
        yield KafkaUnderTest(kafka_server, f"t{uuid.uuid4().hex[:8]}", tmp_path, held)


@dataclass
class KafkaUnderTest:
    server: Kafka
    prefix: str
    folder: Path
    held: ExitStack

    def config(self, kafka=None, **sections):
        """A configuration file for this test's topics."""
        path = self.folder / f"config-{uuid.uuid4().hex[:6]}.json"
        path.write_text(
            json.dumps(sections | {"kafka": {"prefix": self.prefix, "partitions": 2, **(kafka or {})}})
        )
        return path

    def settings(self, **kafka):
        return msgspec.json.decode(self.config(kafka).read_bytes(), type=Settings)

    def options(self, **sections):
        """For `run` and `replay`."""
        return ["--kafka", self.server.address, "--config", self.config(**sections)]

    @asynccontextmanager
    async def client(self, **kafka):
        async with KafkaClient(self.server.address, self.settings(**kafka), Retrier(60)) as client:
            await client.connect()
            yield client

    def start(self, name, *arguments, **sections):
        """A `slotstream run` on these topics, killed when the test ends."""
        return self.held.enter_context(Running(name, [*self.options(**sections), *arguments], self.folder))

    async def records(self, topic):
        """All that a topic holds, as any consumer would read it."""
        topic = f"{self.prefix}.{topic}"
        async with AIOKafkaConsumer(
            topic, bootstrap_servers=self.server.address, auto_offset_reset="earliest"
        ) as consumer:
            sources = [TopicPartition(topic, each) for each in consumer.partitions_for_topic(topic)]
            found = []
            for source, end in (await consumer.end_offsets(sources)).items():
                while await consumer.position(source) < end:
                    found += (await consumer.getmany(source, timeout_ms=200)).get(source, [])
            return found

    async def table(self, name):
        latest = {record.key.decode(): record.value for record in await self.records(name)}
        return {key: json.loads(value) for key, value in latest.items() if value is not None}


class Running(Process):
    """`slotstream run` in a process of its own."""

    def __init__(self, name, arguments, folder, env=None):
        self.url = f"http://127.0.0.1:{free_ports(1)[0]}"
        listen = ["--listen", self.url.removeprefix("http://")]
        super().__init__(name, [sys.executable, "-m", "streams", "run", *listen, *arguments], folder, env)

    def __exit__(self, *details):
        super().__exit__(*details)
        print(f"--- {self.name}\n{self.log.read_text()[-6000:]}")

    def get(self, path):
        """The status and the text; 0 while nothing listens."""
        try:
            with urllib.request.urlopen(self.url + path, timeout=30) as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as refusal:
            return refusal.code, refusal.read().decode()
        except OSError:
            return 0, ""

    def wait_until_ready(self):
        self.wait_until(lambda: self.get("/readyz")[0] == 200)

    def wait_for_log(self, text):
        self.wait_until(lambda: text in self.log.read_text(), f"{text!r} in the log")


async def eventually(probe, seconds=60):
    """Await the probe until it returns something true."""
    async with asyncio.timeout(seconds):
        while not (found := await probe()):
            await asyncio.sleep(0.1)
    return found


@pytest.fixture
def closed_port():
    """A loopback port that refuses connections, and that nothing else can take meanwhile."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]
