"""Apache Kafka on loopback: a single broker, or a cluster."""

import asyncio
import re
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError

from tools.stack.cache import cached, conda_programs, run_fetcher
from tools.stack.processes import Process, free_ports, scratch_folder

VERSION = "4.4.0"
_CLUSTER_ID = "c2xvdHN0cmVhbS1sb2NhbA"
_POM = f"""<project>
<modelVersion>4.0.0</modelVersion><groupId>local</groupId><artifactId>kafka</artifactId><version>1</version>
<dependencies>
<dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{VERSION}</version>
</dependency>
<dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>
</dependency>
</dependencies>
</project>"""

Route = Callable[[str, int], int]
"""Given a server's name and port, returns the port at which others reach it, such as a proxy's."""


def _direct(_name: str, port: int) -> int:
    return port


@dataclass(frozen=True)
class Kafka:
    address: str
    """For `--kafka`."""
    listeners: dict[str, str]
    """The address of each further listener, by its protocol."""
    process: Process

    def wait_until_ready(self) -> None:
        """Wait until the broker serves requests. Call it again after `process.start()`."""
        self.process.wait_until(lambda: _answers(self.address))


@contextmanager
def kafka(
    protocols: Sequence[str] = (),
    properties: Mapping[str, str] | None = None,
    format_options: Sequence[str] = (),
    route: Route = _direct,
) -> Iterator[Kafka]:
    """A running broker. `protocols` adds listeners, such as SASL_SSL, which `properties` must set up."""
    *ports, controller = free_ports(len(protocols) + 2)
    addresses = {
        name: f"127.0.0.1:{port}" for name, port in zip(("PLAINTEXT", *protocols), ports, strict=True)
    }
    listeners = ",".join(f"{name}://{address}" for name, address in addresses.items())
    addresses["PLAINTEXT"] = f"127.0.0.1:{route('kafka', ports[0])}"
    advertised = ",".join(f"{name}://{address}" for name, address in addresses.items())
    settings = {
        "process.roles": "broker,controller",
        "node.id": "1",
        "controller.quorum.voters": f"1@127.0.0.1:{controller}",
        "listeners": f"{listeners},CONTROLLER://127.0.0.1:{controller}",
        "advertised.listeners": advertised,
        "listener.security.protocol.map": ",".join(
            ["CONTROLLER:PLAINTEXT", *(f"{name}:{name}" for name in addresses)]
        ),
        "offsets.topic.replication.factor": "1",
        **(properties or {}),
    }
    with scratch_folder("kafka") as folder, _server("kafka", folder, settings, format_options) as process:
        running = Kafka(addresses.pop("PLAINTEXT"), addresses, process)
        running.wait_until_ready()
        yield running


@contextmanager
def kafka_cluster(
    brokers: int, route: Route = _direct, disk: Callable[[str], Path] | None = None
) -> Iterator[list[Kafka]]:
    """A running controller, and that many brokers for the caller to start. They have Kafka's time-outs.

    `disk` gives the folder for a broker's data, by its name.
    """
    controller, *ports = free_ports(brokers + 1)
    with scratch_folder("kafka") as folder, ExitStack() as held:

        def server(number: int, role: str, voter: int, own: dict[str, str]) -> Process:
            identity = {"process.roles": role, "node.id": str(number)}
            voters = {"controller.quorum.voters": f"0@127.0.0.1:{voter}"}
            process = _server(f"{role}-{number}", folder, identity | voters | own)
            held.callback(process.kill)
            return process

        def broker(number: int, port: int, voter: int) -> Kafka:
            name = f"broker-{number}"
            address = f"127.0.0.1:{route(name, port)}"
            own = {
                "listeners": f"PLAINTEXT://127.0.0.1:{port}",
                "advertised.listeners": f"PLAINTEXT://{address}",
                **({"log.dirs": str(disk(name))} if disk else {}),
            }
            return Kafka(address, {}, server(number, "broker", voter, own))

        server(0, "controller", controller, {"listeners": f"CONTROLLER://127.0.0.1:{controller}"}).start()
        voter = route("controller", controller)
        yield [broker(number, port, voter) for number, port in enumerate(ports, 1)]


def _server(name: str, folder: Path, own: Mapping[str, str], format_options: Sequence[str] = ()) -> Process:
    """Formats its storage, and does not start it."""
    java = java_command()
    settings = {
        "controller.listener.names": "CONTROLLER",
        "log.dirs": str(folder / name),
        "log.index.size.max.bytes": str(1024 * 1024),
        "log.cleaner.dedupe.buffer.size": str(32 * 1024 * 1024),
        "offsets.topic.num.partitions": "1",
        "group.initial.rebalance.delay.ms": "0",
        **own,
    }
    config = folder / f"{name}.properties"
    config.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    formatting = [*java, "kafka.tools.StorageTool", "format", "-t", _CLUSTER_ID, "-c", config]
    subprocess.run([*formatting, *format_options], check=True, capture_output=True)
    return Process(name, [*java, "kafka.Kafka", config], folder)


def java_command() -> list[str | Path]:
    """The start of a command that runs one of Kafka's classes."""
    jars = cached(f"kafka-{VERSION}", ["kafka_2.13-*.jar", "slf4j-simple-*.jar"], _fetch_jars)
    return [
        _system_java() or _conda_tools() / "java",
        "-Xmx768m",
        # The quick compiler alone starts sooner, and leaves more of a small machine to the rest.
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        "-cp",
        jars / "*",
    ]


def _system_java() -> str | None:
    if java := shutil.which("java"):
        banner = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
        if (version := re.search(r'version "(\d+)', banner)) and int(version[1]) >= 17:
            return java
    return None


def _conda_tools() -> Path:
    return conda_programs("java", ["openjdk=17", "maven"], ["java", "mvn"])


def _fetch_jars(folder: Path) -> None:
    maven: list[str | Path] = ["mvn"]
    if not (shutil.which("mvn") and _system_java()):
        tools = _conda_tools()
        maven = ["env", f"JAVA_HOME={(tools / 'java').resolve().parents[1]}", tools / "mvn"]
    with tempfile.TemporaryDirectory() as project:
        (pom := Path(project, "pom.xml")).write_text(_POM)
        goal = ["dependency:copy-dependencies", f"-DoutputDirectory={folder}"]
        run_fetcher([*maven, "--quiet", "--batch-mode", "--file", pom, *goal], "Apache Kafka")


def _answers(address: str) -> bool:
    """Whether the broker lists itself in the cluster. Its port opens before that."""

    async def lists_itself() -> bool:
        admin = AIOKafkaAdminClient(bootstrap_servers=address, request_timeout_ms=5000)
        try:
            await admin.start()
            return bool((await admin.describe_cluster())["brokers"])
        except (KafkaError, OSError):
            return False
        finally:
            await admin.close()

    host, _, port = address.rpartition(":")
    with socket.socket() as probe:
        if probe.connect_ex((host, int(port))):
            return False
    # In a thread of its own, as the caller may be inside an event loop.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, lists_itself()).result()
