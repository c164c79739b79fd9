"""The processes under test, and the supervisor that restarts them as Kubernetes would."""

import asyncio
import json
import re
import shutil
import threading
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager
from functools import partial
from http.server import ThreadingHTTPServer
from urllib.parse import urlsplit

import chdb
from aiokafka.partitioner import DefaultPartitioner

from streams.settings import Settings
from streams.settings.warehouse import WarehouseSettings
from streams.warehouse import open_warehouse
from tests.chaos.brokers import Brokers
from tests.chaos.machines import Clock, disk
from tests.chaos.network import network
from tests.chaos.workload import claim_templates
from tests.support.servers.clickhouse_front import PASSWORD, USER, ClickHouseFront
from tests.support.servers.kafka import Running
from tests.support.servers.proxy import proxied
from tools.stack.control_plane import CLAIM_CONTROLLER, control_plane
from tools.stack.devices import device_class, dra_node, gpu_slice
from tools.stack.kafka import kafka, kafka_cluster
from tools.stack.manifests import GPU
from tools.stack.processes import free_ports, scratch_folder
from tools.stack.traffic import populate

# Shorter than the defaults, so that more take-overs fit in a run.
_CONFIG = {"kubernetes": {"leaseDuration": "3s"}, "scheduling": {"gangTimeout": "10s"}}
_CLUSTER, _PARTITIONS = "chaos", 2
_SHORT_SESSION_SECONDS = 3
_SINGLE_BROKER = {
    "group.min.session.timeout.ms": "1000",
    "broker.session.timeout.ms": "3000",
    "broker.heartbeat.interval.ms": "500",
}
DRA_NODES = {f"dra-{index}": 8 for index in range(4)}
"""They serve claims, and plain requests for GPUs through claims that slotstream makes."""
_ROLES = {"worker": 2, "connector": 2, "sink": 1}
_AT_WORK = {
    "worker": r"^slotstream_stream_time_seconds\{",
    "connector": r"^slotstream_connector_term [1-9]",
    "sink": "^process_|^python_",
}


class Rig:
    """`kube` stays up for the workload and the witness. slotstream reaches `apiserver`, through `proxy`.

    The full form has three brokers with the default time-outs, and `disks` and `clocks` of its own.
    The short form has one broker, which gives up on its clients sooner.
    """

    def __init__(self, logs, short):
        self.logs = logs
        self.short = short
        self.session_seconds = _SHORT_SESSION_SECONDS if short else Settings().kafka.session_timeout.seconds
        self.partition = DefaultPartitioner()(_CLUSTER.encode(), list(range(_PARTITIONS)), [])
        self.ours, self.disks, self.clocks = {}, {}, {}
        self.broker_lost_at = None
        self.may_end = set()
        """The processes under which a topic has been deleted."""
        self.exits = []
        """The last words of each process that ended by itself, and was not meant to."""
        self._in_hand = set()

    @classmethod
    @asynccontextmanager
    async def running(cls, logs, short):
        rig = cls(logs, short)
        async with AsyncExitStack() as held:
            await rig._start_servers(held)
            for role, count in _ROLES.items():
                rig.ours[role] = [rig._start(held, role, number) for number in range(1, count + 1)]
            yield rig

    @property
    def processes(self):
        return {process for processes in self.ours.values() for process in processes}

    async def at_work(self, role):
        """The one that holds the cluster, as opposed to a standby. Waits out a take-over."""
        while True:
            for process in self.ours[role]:
                if process not in self._in_hand:
                    _, metrics = await asyncio.to_thread(process.get, "/metrics")
                    if re.search(_AT_WORK[role], metrics, re.MULTILINE):
                        return process
            await asyncio.sleep(0.2)

    @contextmanager
    def in_hand(self, process):
        """The supervisor leaves it alone meanwhile."""
        self._note_exit(process)
        self._in_hand.add(process)
        try:
            yield
        finally:
            self._in_hand.remove(process)

    def start(self, process):
        self.may_end.discard(process)
        process.start()

    async def is_ready(self):
        return all([(await asyncio.to_thread(each.get, "/readyz"))[0] == 200 for each in self.processes])

    async def supervise(self):
        while True:
            for process in self.processes - self._in_hand:
                self._note_exit(process)
            await asyncio.sleep(0.2)

    async def query(self, sql):
        def ask():
            with open_warehouse(self._folder, self._clickhouse_url, self._reader) as warehouse:
                return warehouse.query(sql)

        return await asyncio.to_thread(ask)

    def _note_exit(self, process):
        if process.status is not None:
            last_line = process.log.read_text().strip().rpartition("\n")[2]
            # A connector that wakes up deposed is meant to end, and so is a process that has lost a topic.
            if not ("was taken over" in last_line or (process in self.may_end and "deleted" in last_line)):
                self.exits.append(f"{process.name} ended with status {process.status}: {last_line}")
            self.start(process)

    async def _start_servers(self, held):
        self._folder = folder = held.enter_context(scratch_folder("chaos"))
        self.kube = held.enter_context(control_plane())
        (port,) = free_ports(1)
        self.apiserver = held.enter_context(self.kube.apiserver_on(port, "disturbed-apiserver"))
        self.network = held.enter_context(network())
        await self._start_kafka(held)
        populate(self.kube)
        for name, gpus in DRA_NODES.items():
            self.kube.create(dra_node(name))
            self.kube.create(gpu_slice(name, gpus))
        for each in (device_class(extendedResourceName=GPU), *claim_templates()):
            self.kube.create(each)
        controllers = [CLAIM_CONTROLLER, "garbagecollector"]
        held.enter_context(self.kube.controller_manager(controllers, "--kube-api-qps=500"))
        self.proxy = await held.enter_async_context(proxied(self.kube, folder))
        self.proxy.url = f"https://127.0.0.1:{port}"
        self._kubeconfig = self._routed_kubeconfig()
        storage = folder if self.short else self._new_disk(held, "clickhouse")
        self.clickhouse = held.enter_context(_clickhouse(storage))
        port = self.network.route("clickhouse", self.clickhouse.server_port)
        self._clickhouse_url = f"http://{USER}@127.0.0.1:{port}"
        (password := folder / "password").write_text(PASSWORD)
        self._reader = Settings(warehouse=WarehouseSettings(password_file=str(password)))
        config = _CONFIG | {
            "kafka": {"partitions": _PARTITIONS, "sessionTimeout": f"{self.session_seconds:.0f}s"},
            "warehouse": {"passwordFile": str(password)},
        }
        (folder / "config.json").write_text(json.dumps(config))

    async def _start_kafka(self, held):
        route = self.network.route
        if self.short:
            self.brokers = Brokers([held.enter_context(kafka(properties=_SINGLE_BROKER, route=route))])
        else:
            self.brokers = Brokers(held.enter_context(kafka_cluster(3, route, partial(self._new_disk, held))))
            await self.brokers.start()
        for broker in self.brokers:
            held.callback(shutil.copy, broker.process.log, self.logs)

    def _new_disk(self, held, name):
        self.disks[name] = held.enter_context(disk(self._folder / name))
        return self.disks[name]

    def _routed_kubeconfig(self):
        direct = json.loads(self.proxy.kubeconfig.read_text())
        port = self.network.route("kube-apiserver", urlsplit(direct["clusters"][0]["cluster"]["server"]).port)
        user = direct["users"][0]["user"]
        return self.kube.write_kubeconfig(self._folder / "routed", user, f"http://127.0.0.1:{port}")

    def _start(self, held, role, number):
        options = [
            "--role",
            role,
            "--kafka",
            self.brokers.addresses,
            "--config",
            self._folder / "config.json",
        ]
        if role == "connector":
            options += ["--cluster", _CLUSTER, "--mode", "bind", "--kubeconfig", self._kubeconfig]
        elif role == "sink":
            options += ["--clickhouse", self._clickhouse_url]
        name = f"{role}-{number}"
        clock = None if self.short else Clock(self._folder / f"{name}.clock")
        process = Running(name, options, self.logs, clock and clock.variables)
        self.clocks[process] = clock
        process.start()
        held.callback(process.kill)
        return process


class _RefusingFront(ClickHouseFront):
    def run(self, options, body):
        if self.server.read_only and (options.get("query", "").encode() + body).startswith(b"INSERT"):
            options["readonly"] = "1"
        return super().run(options, body)

    def refuse(self, status, message):
        self.server.refusals += 1
        super().refuse(status, message)

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True  # The sink was killed.


@contextmanager
def _clickhouse(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), _RefusingFront) as front:
        front.engine, front.spoil = str(folder / "clickhouse"), lambda answer: answer
        front.read_only, front.refusals = False, 0
        with closing(chdb.connect(front.engine)):
            threading.Thread(target=front.serve_forever, args=[0.05]).start()
            try:
                yield front
            finally:
                front.shutdown()
