"""Runs the product's workers and connectors on a simulated Kafka and API server, and strikes them."""

import asyncio
import logging
import random
import time
from contextlib import contextmanager

import msgspec

from streams.agents.worker import Worker
from streams.connector import Connector
from streams.connector.leader_election import LeaseLostError
from streams.kafka.transport import KafkaTransport
from streams.messages.frames import decode_frame
from streams.messages.records import PolicyChange, decode_record
from streams.pipeline.live_settings import LiveSettings
from streams.pipeline.tasks import run_together
from streams.settings import Settings
from tests.faults.api_server import ApiClient
from tests.faults.broker import Broker, Client, Group
from tests.faults.machine import Faults, Process, virtual_time
from tests.faults.world import START, World


def settings(**scheduling):
    return msgspec.convert({"scheduling": scheduling, "kubernetes": {"leaseDuration": "6s"}}, Settings)


SETTINGS = settings(gangTimeout="15s")
FAULTY_SECONDS, CALM_SECONDS, SETTLING_SECONDS = 90, 900, 30
_LOGGED = {
    "from standing by": "warm takeover",
    "Took up": "cold takeover",
    "drops its engines": "standby out of step",
    "looks up rows": "standby looks up rows",
    "has taken over": "worker fenced off",
    "Restoring": "changelog restored",
}


def simulate(seed, story=None):
    """Play a seed's faults, or else a story, which is called with the running simulation."""

    async def main():
        run = Simulation(seed)
        with _counting_log_lines(run.faults.count):
            try:
                await (story or Simulation.play)(run)
            finally:
                for process in run.workers + run.connectors:
                    process.kill()
        return run

    with virtual_time(seed, START) as runner:
        return runner.run(main())


class Simulation:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.world, self.faults = World(self.chance), Faults(self.chance)
        self.broker = Broker(SETTINGS.kafka)
        self.topics = self.broker.topics
        self.workers, self.connectors, self.errors = [], [], []
        self.wanted_workers = self.chance.choice((1, 2, 2, 3))
        self.configured, self.files = None, {}
        """The latest configuration if it has changed, and by worker its own copy."""
        self.missed = set()
        """Pods that came and went in a stretch that no watch delivered."""
        self.pod_lists = self._started = 0
        self._tick_at = time.monotonic()

    async def play(self):
        for _ in range(FAULTY_SECONDS):
            await self.tick()
        self.faults.enabled = False
        for _ in range(CALM_SECONDS):
            await self.tick()
            if not self.world.has_pods():
                break
        for _ in range(SETTLING_SECONDS):
            await self.tick()

    async def tick(self):
        """Let a second pass."""
        world, faults, chance = self.world, self.faults, self.chance
        self._keep_running(self.workers, self.wanted_workers, "worker", self._work)
        self._keep_running(self.connectors, 2, "connector", self._connect)
        self._tick_at += 1
        await asyncio.sleep(self._tick_at - time.monotonic())
        world.tick()
        if faults.enabled and chance.random() < 0.25:
            world.submit()
        if world.held and faults.happens("a pod dies", 0.05):
            world.delete(chance.choice(sorted(world.held)))
        if faults.happens("compaction", 0.3):
            self.broker.compact()
        if faults.happens("the policy changes", 0.06):
            queues = [{"name": "default", "weight": chance.randint(1, 99)}]
            self.configure(settings(gangTimeout=f"{chance.randint(10, 20)}s", queues=queues), lag=5)
        for role, processes, rate in ("worker", self.workers, 0.04), ("connector", self.connectors, 0.02):
            for fault, strike in (
                ("killed", Process.kill),
                ("paused", Process.pause),
                ("stopped", Process.stop),
            ):
                if faults.happens(f"a {role} is {fault}", rate):
                    later = chance.random()
                    asyncio.get_running_loop().call_later(later, strike, chance.choice(processes))

    def configure(self, changed, lag=0):
        """As with a ConfigMap, each worker gets the latest version in its own time."""
        self.configured = changed
        for live in (self.files[each.name] for each in self.workers if each.name in self.files):
            later = self.chance.uniform(0, lag)
            asyncio.get_running_loop().call_later(later, lambda live=live: live.replace(self.configured))

    def policy_changes(self):
        records = (decode_record(each.value) for each in self.broker.history[self.topics.ledger])
        return list({each.version: each for each in records if isinstance(each, PolicyChange)}.values())

    def owner(self):
        return next(each for each in self.workers if self.broker.shares[each.name].owned)

    def _keep_running(self, processes, count, role, program):
        for process in [each for each in processes if each.task.done()]:
            processes.remove(process)
            error = None if process.task.cancelled() else process.task.exception()
            if error and process.alive and not isinstance(error, LeaseLostError):
                self.errors.append(error)
            process.alive = False
        while len(processes) < count:
            self._started += 1
            processes.append(process := Process(f"{role}-{self._started}", self.faults))
            process.task = asyncio.create_task(program(process))

    async def _work(self, process):
        live = self.files[process.name] = LiveSettings(self.configured or SETTINGS)
        await Worker(Client(self.broker, process), live, Group(self.broker, process)).run()

    async def _connect(self, process):
        transport = KafkaTransport(Client(self.broker, process), "test", "bind")
        await transport.subscribe()
        client = ApiClient(self.world, process, self._note_pod_list)
        connector = Connector(client, "test", SETTINGS, "bind", transport.send, transport.resume, True)
        await run_together(connector.run(), transport.receive(connector.handle))

    def _note_pod_list(self):
        self.pod_lists += 1
        frames = (decode_frame(each.value) for each in self.broker.logs[self.topics.frames])
        places = (
            (each.term, each.sequence, int(each.versions["Pod"])) for each in frames if "Pod" in each.versions
        )
        watched = max(places, default=(0, 0, 0))[2]
        self.missed |= {each["metadata"]["uid"] for deleted, each in self.world.changes[watched:] if deleted}


@contextmanager
def _counting_log_lines(count):
    class Counting(logging.Handler):
        def emit(self, record):
            if found := next((name for text, name in _LOGGED.items() if text in record.getMessage()), None):
                count[found] += 1

    logger, handler = logging.getLogger("streams"), Counting()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
