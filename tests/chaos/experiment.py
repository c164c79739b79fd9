"""One run: start everything, strike it under load, let it settle, and collect the evidence."""

import asyncio
import random
import time
from dataclasses import dataclass, field

from streams.connector import KubeClient
from streams.pipeline.tasks import run_together
from tests.chaos.checker import History, long_stalls, longest_stall, violations
from tests.chaos.claims import PATH, Claims
from tests.chaos.faults import FAULTS, is_only_a_brokers_loss
from tests.chaos.rig import DRA_NODES, Rig
from tests.chaos.truth import GPU, Truth, clock, witness
from tests.chaos.workload import Workload
from tests.support.connector import running
from tools.stack.kubelets import Kubelets

_PATIENCE_SECONDS = 120
_ROWS = "SELECT uid, pod, node, gpus, user, queue, start_ms, end_ms, estimated FROM allocations"


@dataclass
class Outcome:
    history: History
    claims: Claims = field(default_factory=Claims)
    faults: int = 0
    stalls: list[tuple[str, float]] = field(default_factory=list)
    """Each loss of a broker that nothing else disturbed, and for how many seconds it stalled scheduling."""
    problems: list[str] = field(default_factory=list)


async def run_experiment(rounds, seed, logs, short=False):
    """`rounds` holds lists of names from FAULTS. The processes write their logs into the folder `logs`."""
    async with Rig.running(logs, short) as rig, KubeClient(rig.kube.kubeconfig) as client:
        nodes = rig.kube.items("v1", "Node")
        capacity = {
            node["metadata"]["name"]: int(node["status"]["allocatable"].get(GPU, 0)) for node in nodes
        }
        truth = Truth(capacity | DRA_NODES)
        version = rig.kube.request("GET", "/api/v1/pods")["metadata"]["resourceVersion"]
        claims_version = rig.kube.request("GET", PATH)["metadata"]["resourceVersion"]
        experiment = _Experiment(rig, Workload(client, truth, random.Random(seed)), truth, seed)
        await run_together(
            experiment.run(rounds),
            rig.supervise(),
            Kubelets(client).run(),
            witness(rig.kube, truth, version),
            witness(rig.kube, experiment.outcome.claims, claims_version, PATH),
        )
        return experiment.outcome


class _Experiment:
    def __init__(self, rig, workload, truth, seed):
        self._rig = rig
        self._workload = workload
        self._truth = truth
        self._chance = random.Random(seed)
        self.outcome = Outcome(History(truth, [], []))

    async def run(self, rounds):
        problems, claims, lives = self.outcome.problems, self.outcome.claims, self._truth.lives
        try:
            await self._start_for_good("first", 1)
            # A sink that is refused while it sets up its tables is meant to end.
            await asyncio.to_thread(self._rig.ours["sink"][0].wait_until_ready)
            async with running(self._workload.keep_submitting()):
                for names in rounds:
                    await self._strike(names)
            await self._until(lambda: not self._workload.jobs, "every job to end")
            # It fits only if no room is still held for a pod or a decision that is gone.
            await self._start_for_good("last", len(self._truth.capacity) - 1)
            await self._until(lambda: not claims.leaked(lives), "the claims of ended pods to be freed")
        except TimeoutError as error:
            problems.append(f"stuck: {error}; unfinished jobs: {sorted(self._workload.jobs)}")
        finally:
            await self._workload.close()
        await self._read_ledger()
        problems += violations(self.outcome.history)
        problems += [*claims.doubled, *claims.leaked(lives), *claims.unserved(lives, DRA_NODES)]
        problems += [*long_stalls(self.outcome.stalls), *self._rig.exits]

    async def _start_for_good(self, name, nodes):
        await self._workload.submit(name, nodes, 8)
        await self._until(lambda: self._workload.is_whole(name), f"the gang {name} to be bound")

    async def _strike(self, names):
        await asyncio.sleep(self._chance.uniform(0, 2))
        if is_timed := is_only_a_brokers_loss(names):
            await self._wait_for_recovery()
        _say(" + ".join(names))
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS), asyncio.TaskGroup() as strikes:
                for name in names:
                    strikes.create_task(self._inject(name, random.Random(self._chance.random())))
        except TimeoutError:
            raise TimeoutError(f"found nothing at work to strike with {names}") from None
        self.outcome.faults += len(names)
        over = clock()
        # Now and then the next fault finds the recovery still under way.
        if self._chance.random() < 0.75 or is_timed:
            await self._until(lambda: self._truth.bound_since(over), "scheduling to resume")
            _say(f"  a pod was bound {(clock() - over) / 1000:.1f} s after that")
        if is_timed:
            stall = longest_stall(self._truth, self._rig.broker_lost_at, clock())
            self.outcome.stalls.append((" + ".join(names), stall))
            _say(f"  the longest stall was {stall:.1f} s")

    async def _inject(self, name, chance):
        if remark := await FAULTS[name](self._rig, chance):
            _say(f"  {remark}")

    async def _wait_for_recovery(self):
        """A stall that is timed must not be an earlier fault's."""
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await self._rig.brokers.wait_until_whole()
                while not await self._rig.is_ready():
                    await asyncio.sleep(0.5)
        except TimeoutError:
            raise TimeoutError("the brokers or the processes did not become ready") from None
        ready = clock()
        await self._until(lambda: self._truth.bound_since(ready), "scheduling to resume")

    async def _read_ledger(self):
        """The mark follows the rows that it covers, so those are final once it has passed the last change."""
        now, deadline = clock(), time.monotonic() + _PATIENCE_SECONDS
        while not await self._rig.query(f"SELECT 1 FROM clusters WHERE mark_ms > {now}"):
            if time.monotonic() > deadline:
                self.outcome.problems.append("stuck: the ledger's mark stands still")
                break
            await asyncio.sleep(0.5)
        self.outcome.history.rows = await self._rig.query(_ROWS)
        self.outcome.history.gaps = await self._rig.query("SELECT start_ms, end_ms FROM gaps")

    async def _until(self, probe, what):
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not probe():
            if time.monotonic() > deadline:
                raise TimeoutError(f"waited {_PATIENCE_SECONDS} s for {what}")
            await asyncio.sleep(0.1)


def _say(text):
    print(time.strftime("%H:%M:%S"), text, flush=True)
