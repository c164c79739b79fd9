"""Whether a plan is allowed, by docs/shares.md and docs/scheduling.md.

Where the manual can be read in two ways, a plan is illegal only if the lenient reading forbids it, and the
scheduler is blamed for missing one only if the strict reading allows it.
"""

from collections import Counter, defaultdict
from enum import IntEnum
from itertools import chain, combinations, groupby, islice, permutations, product

from tests.judge.cluster import LEADER, MODELS, names, obstacle, suits
from tests.judge.entitlement import CPU, Entitlement, total


class Reading(IntEnum):
    STRICT = 0
    LAST_RESORT = 1
    """Strict, but a guarantee of one model may take cards that a guarantee of any type covers."""
    LENIENT = 2


class Rules:
    """Each `*_fault` method gives a reason, or None if it finds nothing wrong."""

    def __init__(self, cluster, claimant):
        self.cluster, self.claimant = cluster, claimant
        self.owed = Entitlement(cluster)
        self.path = self.owed.paths[claimant.queue]
        self.running = cluster.running
        self.reaches = {job: self.owed.reach(job.pods) for job in cluster.jobs}
        self.reach = self.reaches[claimant]

    def fault(self, plan, reading=Reading.LENIENT):
        """The placement may hold surplus pods, so long as some minimum among them justifies the victims."""
        if not plan.placement and not plan.victims:
            return None
        minimums = list(self.minimums(plan.placement))
        if not minimums:
            return "the job's minimum does not start"
        if found := (
            self.room_fault(plan)
            or self.victim_fault(plan.victims)
            or self.limit_fault(self.owed.amounts(plan.placement), plan.victims, reading)
        ):
            return found
        gains = [self.owed.amounts({pod: plan.placement[pod] for pod in pods}) for pods in minimums]
        faults = [self.ground_fault(gain, plan, reading) for gain in gains]
        return faults[0] if all(faults) else None

    def minimums(self, pods):
        return filter(self.claimant.can_run_with, combinations(pods, self.claimant.minimum))

    def importance(self, job):
        priorities = [self.cluster.queue(name).priority for name in self.owed.paths[job.queue]]
        depth = max(map(len, self.owed.paths.values()))
        return (*priorities, *[0] * (depth - len(priorities)), job.priority)

    def harm(self, plan):
        return max((self.importance(pod.job) for pod in plan.victims), default=())

    def sides(self, job):
        """The claimant's queues and this job's below their common ancestor, from the top down."""
        path = self.owed.paths[job.queue]
        return [name for name in self.path if name not in path], [n for n in path if n not in self.path]

    def room_fault(self, plan):
        placed = {pod: pod.node for pod in self.running if pod not in plan.victims}
        for pod, node in plan.placement.items():
            if reason := obstacle(pod, node, placed):
                return f"{pod.name} on {node.name}: {reason}"
            placed[pod] = node
        return None

    def victim_fault(self, victims):
        """What protects the victims, whatever the claimant is owed."""
        for job in dict.fromkeys(pod.job for pod in victims):
            left = [pod for pod in job.running if pod not in victims]
            if left and not job.can_run_with(left):
                return f"gang {job.name} is broken"
            if job.queue == self.claimant.queue and job.priority >= self.claimant.priority:
                return f"{job.name} is not of lower priority"
            if not all(self.cluster.queue(name).reclaimable for name in self.sides(job)[1]):
                return f"{job.name} is not reclaimable"
        if protected := [pod for pod in victims if pod.protected]:
            return f"{names(protected)} is protected"
        return self.budget_fault(victims)

    def budget_fault(self, victims):
        for budget in self.cluster.budgets:
            if taken := [pod for pod in victims if pod.app == budget.app]:
                if sum(other.app == budget.app for other in self.cluster.budgets) > 1:
                    return f"{names(taken)} is under two budgets"
                spare = self.cluster.healthy(budget) - budget.desired
                unready_are_free = budget.always_allow or spare >= 0
                if sum(pod.ready or not unready_are_free for pod in taken) > max(0, spare):
                    return f"the budget of {budget.app} is overdrawn"
        return None

    def after(self, name, victims):
        return self.owed.held[name] - self.owed.amounts(self.owed.within(name, victims))

    def limit_fault(self, gain, victims, reading):
        for name in self.path:
            for key, limit in self.cluster.queue(name).capability.items():
                if gain[key] and self.after(name, victims)[key] + gain[key] > limit:
                    return f"{name} passes its capability of {key}"
        if self._for_good(self.claimant) or not all(self.cluster.queue(n).reclaimable for n in self.path):
            return self._lending_fault(gain, victims, reading)
        return None

    def _for_good(self, job):
        return any(pod.protected for pod in job.pods)

    def _lending_fault(self, gain, victims, reading):
        gone = () if reading is Reading.LENIENT else victims
        for name, key in product(["", *self.path[:-1]], ("gpus", "cpu", *MODELS)):
            limit = self.cluster.queue(name).capability.get(key) if name else self.cluster.capacity(key)
            if gain[key] and limit is not None:
                children = self.cluster.children(name)
                before = sum(self._committed(child, key, gone, 0) for child in children)
                after = sum(self._committed(child, key, victims, gain[key]) for child in children)
                if after > max(limit, before):
                    return f"a guarantee of {key} is lent for good"
        return None

    def _committed(self, queue, key, victims, gain):
        """The larger of the queue's guarantee and what it holds for good."""
        below = sum(self._committed(each, key, victims, gain) for each in self.cluster.children(queue.name))
        kept = [
            p
            for p in self.running
            if p not in victims
            and (not queue.reclaimable or p.protected or (p.job.minimum > 1 and self._for_good(p.job)))
        ]
        held = self.owed.amounts(self.owed.within(queue.name, kept))[key]
        if queue.name in self.path and (not queue.reclaimable or self._for_good(self.claimant)):
            held += gain
        return max(self.owed.guarantee[queue.name][key], held, below)

    def claimant_held(self, name, victims, reading):
        own = [pod for pod in victims if reading is Reading.LENIENT or pod.job.queue == self.claimant.queue]
        return self.after(name, own) if own else self.owed.held[name]

    def guarantee_covers(self, name, held, gain):
        if gain["gpus"]:
            return self.owed.borrowed(name, held + gain) == self.owed.borrowed(name, held)
        return held["cpu"] + gain["cpu"] <= self.owed.guarantee[name]["cpu"]

    def excess(self, name, held, reach):
        """How far the queue is above its share."""
        return total(held, reach) - self.owed.share(name, reach)

    def only_moved(self, plan):
        """The claimant's own victims that would find room again at once: a whole job, or a surplus pod."""
        placed = {pod: pod.node for pod in self.running if pod not in plan.victims} | plan.placement

        def fits(pod, node):
            here = [pod, *(other for other, there in placed.items() if there is node)]
            return (
                suits(pod, node) and _gpus(here) <= node.gpus and sum(each.cpu for each in here) <= node.cpu
            )

        own = [pod for pod in plan.victims if pod.job.queue == self.claimant.queue]
        fitting = {pod for pod in own if any(fits(pod, node) for node in self.cluster.nodes)}
        stuck = {
            pod.job
            for pod in own
            if pod not in fitting
            and plan.victims.issuperset(pod.job.running)
            and (pod.job.minimum > 1 or any(each.role == LEADER for each in pod.job.pods))
        }
        return {pod for pod in fitting if pod.job not in stuck}

    def ground_fault(self, gain, plan, reading):
        taken, victims = defaultdict(list), plan.victims
        for pod in self.running:
            if pod in victims and pod.job.queue != self.claimant.queue:
                taken[pod.job].append(pod)
        if not taken:
            return None
        units = []
        for job, pods in taken.items():
            units += (
                [pods]
                if job.minimum > 1 or any(pod.role == LEADER for pod in pods)
                else [[pod] for pod in pods]
            )
        claim = Claim(self, gain, victims - self.only_moved(plan), reading)
        ascending = sorted(units, key=_gpus)
        if reading is not Reading.LENIENT:
            units.reverse()  # The manual gives equal sizes no order, so both must pass.
            return claim.fault(ascending) or claim.fault(sorted(units, key=_gpus))
        ties = [islice(permutations(tied), 720) for _, tied in groupby(ascending, _gpus)]
        allowed = any(not claim.fault(chain(*order)) for order in product(*ties))
        return None if allowed else claim.fault(ascending)


def _gpus(pods):
    return sum(pod.gpus for pod in pods)


class Claim:
    """The grounds of guarantee and share for one plan. A unit is all that a gang loses, or one other pod."""

    def __init__(self, rules, gain, victims, reading):
        self.rules, self.owed = rules, rules.owed
        self.gain, self.victims, self.reading = gain, victims, reading
        self.held = {name: rules.claimant_held(name, victims, reading) for name in rules.path}

    def fault(self, units):
        gone = defaultdict(Counter)
        for unit in units:
            ours, theirs = self.rules.sides(unit[0].job)
            loss = self.owed.amounts({pod: pod.node for pod in unit})
            side = {name: self.owed.held[name] - gone[name] for name in theirs}
            job = unit[0].job
            its_reach = self.rules.reaches[job] if job.minimum > 1 or len(unit) > 1 else self.owed.reach(unit)
            if not self.gain["gpus"]:
                allowed = self._without_gpus(ours, side, loss, its_reach)
            else:
                allowed = self._by_guarantee(ours, side, loss) or self._by_share(ours, side, loss, its_reach)
            if not allowed:
                return f"no ground to evict {names(unit)}"
            for name in theirs:
                gone[name] += loss
        return None

    def _guaranteed(self, ours):
        return any(self.rules.guarantee_covers(name, self.held[name], self.gain) for name in ours)

    def _within_share(self, ours, reach):
        return all(self.rules.excess(name, self.held[name] + self.gain, reach) <= 0 for name in ours)

    def _above_share(self, side, reach):
        return all(self.rules.excess(name, held, reach) > 0 for name, held in side.items())

    def _ends_no_lower(self, ours, side, our_reach, their_reach):
        """Whether the victim's side ends no further below its share than the claimant's was."""
        rules, theirs = self.rules, list(side)
        return all(
            rules.excess(theirs[end], rules.after(theirs[end], self.victims), their_reach)
            >= min(0, rules.excess(ours[end], self.held[ours[end]], our_reach))
            for end in (0, -1)
        )

    def _beyond_cpu_guarantee(self, side):
        return all(held["cpu"] > self.owed.guarantee[name]["cpu"] for name, held in side.items())

    def _keeps_guarantee(self, side, loss):
        return all(
            self.owed.covered(n, held - loss) == self.owed.covered(n, held) for n, held in side.items()
        )

    def _by_guarantee(self, ours, side, loss):
        if not self._guaranteed(ours):
            return False
        if not loss["gpus"]:
            return self._beyond_cpu_guarantee(side)
        return all(
            any(
                loss[model]
                and held[model] > self.owed.guarantee[name][model]
                and (self.owed.borrowed(name, held) or self._last_resort(ours, model))
                for model in MODELS
            )
            for name, held in side.items()
        )

    def _last_resort(self, ours, model):
        if self.reading is Reading.STRICT or not self.gain[model]:
            return False
        owed, cluster = self.owed, self.rules.cluster
        if all(self.held[name][model] + self.gain[model] > owed.guarantee[name][model] for name in ours):
            return False
        spoken_for = sum(
            max(owed.guarantee[name][model], owed.held[name][model] - owed.borrowed(name, owed.held[name]))
            for name in owed.paths
            if not cluster.children(name)
        )
        return self.reading is Reading.LENIENT or spoken_for > cluster.capacity(model)

    def _by_share(self, ours, side, loss, its_reach):
        reach = self.rules.reach
        if not self._within_share(ours, reach):
            return False
        if not loss["gpus"]:
            return self.gain["cpu"] and self._above_share(side, CPU) and self._within_share(ours, CPU)
        wider = reach | {pool for pool in self.owed.pools if loss[pool]}
        return (
            self._above_share(side, reach)
            and (
                reach <= its_reach
                or self._above_share(side, its_reach)
                or self._within_share(ours, its_reach)
            )
            and self._keeps_guarantee(side, loss)
            and all(self._ends_no_lower(ours, side, reach, each) for each in (reach, wider))
        )

    def _without_gpus(self, ours, side, loss, its_reach):
        guaranteed = self._guaranteed(ours)
        if not guaranteed and not self._within_share(ours, CPU):
            return False
        if not guaranteed and not self._ends_no_lower(ours, side, CPU, CPU):
            return False
        if not loss["gpus"]:
            return (guaranteed and self._beyond_cpu_guarantee(side)) or self._above_share(side, CPU)
        return (
            self._above_share(side, CPU)
            and self._keeps_guarantee(side, loss)
            and all(self.rules.excess(name, held - loss, its_reach) >= 0 for name, held in side.items())
        )
