"""Compares what the scheduler did with what the search finds."""

from dataclasses import MISSING, dataclass, field, fields

from tests.judge.cluster import Plan, obstacle
from tests.judge.driver import Driver
from tests.judge.entitlement import CPU, total
from tests.judge.generator import generate
from tests.judge.rules import Reading, Rules
from tests.judge.search import plans

ROUNDS = 30
GOAL = 0.995
"""The part of the cases with a plan in which the scheduler must find one."""
CHECKS = {
    "illegal": "an illegal eviction or placement",
    "needless": "an eviction that was not needed",
    "idle": "not started, though it fits without eviction",
    "guarantee": "a guarantee left unmet",
    "priority": "a higher priority evicted than in the best plan",
    "loop": f"still acting after {ROUNDS} rounds",
    "missed": "a plan exists and none was found",
}


@dataclass
class Verdict:
    ours: Plan
    best: Plan | None
    faults: dict = field(default_factory=dict)
    """A reason for each of the `CHECKS` that failed."""


def judge(cluster, claimant, ours):
    rules = Rules(cluster, claimant)
    reading = Reading.STRICT
    best = next(plans(rules), None)
    if not best and any(set(rules.owed.guarantee[name]) - {"gpus", "cpu"} for name in rules.path):
        reading = Reading.LAST_RESORT
        best = next(plans(rules, reading), None)
    faults = {"illegal": rules.fault(ours)}
    if ours.victims:
        smaller = (plan for plan in plans(rules, reading, ours.victims) if plan.victims != ours.victims)
        faults["needless"] = next(smaller, None)
        faults["priority"] = best and best.victims and rules.harm(ours) > rules.harm(best) and best
    elif best and not ours.placement:
        faults["missed"] = best
        faults["idle"] = not best.victims and best
        faults["guarantee"] = next(plans(rules, reading, guaranteed_by=rules.path), None)
    return Verdict(ours, best, {check: str(reason) for check, reason in faults.items() if reason})


def judge_rest(cluster):
    """Faults of a cluster in which nothing changes any more."""
    faults, placed = {}, {}
    for pod in cluster.running:
        if reason := obstacle(pod, pod.node, placed):
            faults["illegal"] = f"at rest, {pod.name} on {pod.node.name}: {reason}"
        placed[pod] = pod.node
    for job in cluster.jobs:
        if job.minimum > 1 and job.running and not job.can_run_with(job.running):
            faults["illegal"] = f"at rest, gang {job.name} runs without its minimum"
        if (
            not job.running
            and cluster.queue(job.queue).guarantee
            and not _is_behind_a_reservation(cluster, job)
        ):
            rules = Rules(cluster, job)
            # With several jobs waiting, only the guarantee is certain: shares depend on who counts as blocked.
            rules.owed.share = lambda name, reach, held=rules.owed.held: total(held[name], reach)
            if plan := next(plans(rules, guaranteed_by=[job.queue]), None):
                faults["guarantee"] = f"at rest: {plan}"
    return faults


def _is_behind_a_reservation(cluster, job):
    """Whether a large job of its own queue waits ahead of it. Such a one may keep the nodes."""
    return any(
        other is not job
        and other.queue == job.queue
        and other.priority >= job.priority
        and any(
            pod.gpus > 1 if other.minimum == 1 else not other.running for pod in other.pods if not pod.node
        )
        for other in cluster.jobs
    )


def try_seed(seed, say=None):
    """Judge the claimant's turn, then play on with its rivals. `say` is given a readable account."""
    case = generate(seed)
    cluster, driver = case.cluster, Driver(case.cluster)
    verdict = judge(cluster, case.claimant, driver.claim(case.claimant))
    if say:
        say(describe(case))
        say(f"scheduler: {verdict.ours}\nbest plan: {verdict.best}")
        if not verdict.ours.placement:
            say(f"waits: {[outcome.waiting for outcome in driver.outcomes if outcome.waiting]}")
    if case.rivals:
        driver.submit(*case.rivals)
    later = judge_rest(cluster) if driver.settle(ROUNDS) else {"loop": driver.log[-1]}
    verdict.faults = later | verdict.faults
    if say:
        say("\n".join(f"round {n}: {line}" for n, line in enumerate(driver.log, 1)))
        say("\n".join(f"FAULT {check}: {why}" for check, why in verdict.faults.items()) or "no fault")
    return verdict


def describe(case):
    cluster = case.cluster
    owed = Rules(cluster, case.claimant).owed
    lines = [f"{node} pool {owed.pool_of.get(node)}" for node in cluster.nodes]
    reaches = dict.fromkeys(filter(None, (*(owed.reach(job.pods) for job in cluster.jobs), CPU)))
    for queue in cluster.queues:
        shares = ", ".join(
            f"{sorted(reach)}: {total(owed.held[queue.name], reach)}/{float(owed.share(queue.name, reach)):.4g}"
            for reach in reaches
        )
        lines.append(f"queue {queue.name} {_settings(queue)} held/share by reach {{{shares}}}")
    for job in (*cluster.jobs, *case.rivals):
        lines.append(f"job {job.name} in {job.queue} {_settings(job)}")
        for pod in job.pods:
            place = f"on {pod.node.name}" if pod.node else "waits"
            lines.append(f"    {pod.name} {place} gpus={pod.gpus} {_settings(pod)}")
    return "\n".join([*lines, *map(str, cluster.budgets)])


def _settings(subject):
    """The optional fields that are not at their default."""
    shown = []
    for each in fields(subject):
        default = each.default if each.default_factory is MISSING else each.default_factory()
        value = getattr(subject, each.name)
        if default is not MISSING and value != default and each.name not in ("job", "node", "gpus"):
            shown.append(f"{each.name}={value}")
    return " ".join(shown)


class Tally:
    def __init__(self, seeds):
        self.cases = self.with_plan = self.with_victims = 0
        self.failed = {check: [] for check in CHECKS}
        for seed in seeds:
            try:
                verdict = try_seed(seed)
            except Exception as error:
                error.add_note(f"seed {seed}")
                raise
            self.cases += 1
            self.with_plan += bool(verdict.best)
            self.with_victims += bool(verdict.best and verdict.best.victims)
            for check in verdict.faults:
                self.failed[check].append(seed)

    @property
    def found(self):
        return 1 - len(self.failed["missed"]) / max(1, self.with_plan)

    @property
    def passed(self):
        return self.found >= GOAL and not any(self.failed[check] for check in CHECKS if check != "missed")

    def __str__(self):
        lines = [
            f"{self.cases} cases, {self.with_plan} with a plan, {self.with_victims} of them by eviction",
            f"a plan was found in {self.found:.2%} of those that have one (goal {GOAL:.1%})",
        ]
        lines += [f"{len(seeds):5} {CHECKS[check]} {seeds or ''}" for check, seeds in self.failed.items()]
        return "\n".join(lines)
