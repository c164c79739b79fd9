"""Judges `defragment` by docs/defragment.md: tries every set of moves with every destination, and plays on."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import combinations

from streams.messages import events
from tests.judge.cluster import LEADER, names, obstacle
from tests.judge.driver import PAUSES, Driver
from tests.judge.generator import generate_fragmented
from tests.judge.rules import Rules

WITHOUT_EVICTION = ["enqueue", "allocate", "backfill", "defragment", "reserve"]
ROUNDS = 20


@dataclass
class Verdict:
    faults: list = field(default_factory=list)
    possible: bool = False
    moved: int = 0


class Moves:
    """A unit is a tuple of the pods that move together."""

    def __init__(self, cluster, claimant):
        self.cluster, self.claimant, self.rules = cluster, claimant, Rules(cluster, claimant)
        self.units = []
        for job in cluster.jobs:
            whole = job.minimum > 1 or any(pod.role == LEADER for pod in job.pods)
            units = [tuple(job.running)] if whole else [(pod,) for pod in job.running]
            self.units += [u for u in units if u and all(pod.movable and not pod.protected for pod in u)]

    def would_do(self, units):
        """Whether the claimant can start, with a place for each of these pods on room that is free or its gang's."""
        gone = {pod for unit in units for pod in unit}
        if self.rules.budget_fault(gone):
            return False
        staying = {pod: pod.node for pod in self.cluster.running if pod not in gone}
        return self._place([*self.claimant.pods, *sorted(gone, key=lambda pod: pod.name)], staying, units)

    def _place(self, pods, placed, units):
        if not pods:
            return self.takes_only_free_room(placed, units)
        return any(
            not obstacle(pods[0], node, placed) and self._place(pods[1:], placed | {pods[0]: node}, units)
            for node in self.cluster.nodes
        )

    def takes_only_free_room(self, placed, units):
        """No replacement may have to wait for another unit to leave."""
        for unit in units:
            for node in {placed[pod] for pod in unit}:
                here = [pod for pod in self.cluster.running if pod.node is node and pod not in unit]
                here += [pod for each in units for pod in each if placed[pod] is node and pod not in here]
                if sum(pod.gpus for pod in here) > node.gpus or sum(pod.cpu for pod in here) > node.cpu:
                    return False
        return True

    def subsets(self, units, most):
        return (each for size in range(most + 1) for each in combinations(units, size))

    def is_within_limits(self):
        """Leaves out every case in which a queue's limit may play a part."""
        return not any(queue.capability or queue.guarantee for queue in self.cluster.queues)

    def fault(self, victims):
        units = [unit for unit in self.units if victims.issuperset(unit)]
        if {pod for unit in units for pod in unit} != victims:
            return f"{names(victims)} may not be moved, or not without the rest of a gang"
        if not self.would_do(units):
            return f"moving {names(victims)} cannot help"
        for fewer in self.subsets(units, len(units) - 1) if self.is_within_limits() else ():
            if self.would_do(fewer):
                return f"it moved {names(victims)}, where {names(pod for u in fewer for pod in u)} would do"
        return None


def try_seed(seed, say=None):
    """Even seeds have no other eviction, so that each move must be seen to help. Odd ones seek loops."""
    case, verdict, evicts = generate_fragmented(seed), Verdict(), seed % 2
    cluster, moves = case.cluster, Moves(case.cluster, case.claimant)
    if say:
        say(*cluster.nodes, *cluster.queues, *cluster.budgets, *cluster.jobs, *case.rivals, sep="\n")
    driver = Driver(cluster, actions=WITHOUT_EVICTION + ["preempt", "reclaim"] * evicts)
    if not evicts:
        driver.submit(case.claimant)
        for pause in PAUSES:
            if not any(each.bindings or each.victims for each in driver.outcomes):
                driver.outcomes.append(driver.scenario.advance(pause))
        victims = {pod for pod in cluster.running for each in driver.outcomes if pod.name in each.victims}
        if victims and (fault := moves.fault(victims)):
            verdict.faults.append(fault)
        if moves.is_within_limits() and not moves.would_do(()):
            verdict.possible = bool(victims) or any(map(moves.would_do, moves.subsets(moves.units, 3)))
        verdict.moved = len(victims)
    for arrivals in ([case.claimant] * evicts, case.rivals):
        if arrivals:
            driver.submit(*arrivals)
        if not driver.settle(ROUNDS):
            verdict.faults.append("it does not come to rest")
    verdict.faults += _faults_of_play(driver)
    if say:
        say(*driver.log, verdict, sep="\n")
    return verdict


def _faults_of_play(driver):
    stream, times = driver.scenario.events, Counter()
    for index, event in enumerate(stream):
        if not (isinstance(event, events.Preempted) and event.data.reason == "Moved"):
            continue
        placed = [each for each in stream[index:] if isinstance(each, events.Placed)]
        restarted = {placement.pod for each in placed for placement in each.data.placements}
        times.update(victim.pod for victim in event.data.victims)
        if left := {victim.pod for victim in event.data.victims} - restarted:
            yield f"{min(left)} was moved and did not start again"
        if all(each.subject != event.data.beneficiary for each in placed):
            yield f"{event.subject} was moved for {event.data.beneficiary}, which did not start"
    yield from (f"{pod} was moved twice" for pod, count in times.items() if count > 1)


class Tally:
    def __init__(self, seeds):
        verdicts = {seed: try_seed(seed) for seed in seeds}
        self.cases = len(verdicts)
        self.faults = {seed: each.faults for seed, each in verdicts.items() if each.faults}
        self.possible = sum(each.possible for each in verdicts.values())
        self.missed = [seed for seed, each in verdicts.items() if each.possible and not each.moved]
        self.with_moves = sum(bool(each.moved) for each in verdicts.values())
        self.passed = not self.faults

    def __str__(self):
        lines = [
            f"{self.cases} cases; {self.with_moves} first plans judged; "
            f"of {self.possible} that were possible it missed {len(self.missed)}: {self.missed[:20]}"
        ]
        return "\n".join(lines + [f"seed {seed}: {'; '.join(each)}" for seed, each in self.faults.items()])
