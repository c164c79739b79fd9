"""Connectors, workers and a sink with default settings, whose processes are replaced as a Deployment's are."""

import asyncio
from contextlib import ExitStack, contextmanager

from benchmarks.release import CHECKOUT, environment, unpack_release
from streams.settings import Settings
from streams.settings.warehouse import WarehouseSettings
from streams.warehouse import open_warehouse
from tests.chaos.rig import _clickhouse as clickhouse_front
from tests.support.servers.clickhouse_front import PASSWORD, USER
from tests.support.servers.kafka import Running
from tools.stack.control_plane import control_plane
from tools.stack.kafka import kafka
from tools.stack.processes import scratch_folder
from tools.stack.traffic import populate

# The chart's.
_REPLICAS = {"sink": 1, "worker": 2, "connector": 2}


@contextmanager
def installation(commit, logs):
    """The servers, with the version of that commit running on them."""
    with ExitStack() as held:
        folder = held.enter_context(scratch_folder("upgrade"))
        old = unpack_release(folder / "old", commit)
        kube = held.enter_context(control_plane())
        broker = held.enter_context(kafka())
        front = held.enter_context(clickhouse_front(folder))
        populate(kube)
        url = f"http://{USER}@127.0.0.1:{front.server_port}"
        made = Installation(kube, broker.address, url, folder, logs, held)
        for role, count in _REPLICAS.items():
            made.processes[role] = [made.start(role, f"old-{role}-{index}", old) for index in range(count)]
        yield made


class Installation:
    def __init__(self, kube, brokers, clickhouse, folder, logs, held):
        self.kube = kube
        self.processes = {}
        self._options = {
            "sink": ["--kafka", brokers, "--clickhouse", clickhouse],
            "worker": ["--kafka", brokers],
            "connector": ["--kafka", brokers, "--mode", "bind", "--kubeconfig", kube.kubeconfig],
        }
        self._clickhouse = clickhouse
        self._folder = folder
        self._logs = logs
        self._held = held
        (password := folder / "password").write_text(PASSWORD)
        self._reader = Settings(warehouse=WarehouseSettings(password_file=str(password)))

    def start(self, role, name, source):
        variables = {
            **environment(source),
            "SLOTSTREAM_CLICKHOUSE_PASSWORD": PASSWORD,
            "SLOTSTREAM_DATA": str(self._folder / name),
        }
        process = Running(name, ["--role", role, *self._options[role]], self._logs, variables)
        process.start()
        self._held.callback(process.kill)
        return process

    async def replace(self, role, index):
        """Start the new process, wait until it is ready, and only then stop the old."""
        new = self.start(role, f"new-{role}-{index}", CHECKOUT)
        await asyncio.to_thread(new.wait_until_ready)
        old, self.processes[role][index] = self.processes[role][index], new
        status = await asyncio.to_thread(old.stop)
        assert status == 0, f"{old.name} ended with status {status}"

    async def watch_for_exits(self):
        while True:
            for processes in self.processes.values():
                for process in processes:
                    process.check()
            await asyncio.sleep(0.2)

    async def query(self, sql):
        def ask():
            with open_warehouse(self._folder, self._clickhouse, self._reader) as warehouse:
                return warehouse.query(sql)

        return await asyncio.to_thread(ask)
