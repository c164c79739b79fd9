"""Guarantees and shares, as docs/shares.md defines them. The empty queue name is the whole cluster."""

from collections import Counter, defaultdict
from fractions import Fraction
from itertools import pairwise
from math import inf

from tests.judge.cluster import MODELS, suits

CPU = frozenset({"cpu"})
"""Stands in for a reach where CPU is divided, which is over the whole cluster."""


class Entitlement:
    """Holdings are counters, keyed by `gpus`, `cpu`, a model or a pool's number.

    A pool is the nodes of one model that no pod tells apart, and a reach is a set of pools.
    """

    def __init__(self, cluster):
        self.cluster = cluster
        self.paths = {queue.name: cluster.path(queue.name) for queue in cluster.queues}
        self.guarantee = {queue.name: self._guarantee(queue) for queue in cluster.queues}
        pools, gpu_pods = defaultdict(list), [pod for pod in cluster.pods if pod.gpus]
        for node in cluster.nodes:
            if node.gpus:
                pools[node.model, tuple(suits(pod, node) for pod in gpu_pods)].append(node)
        self.pools = dict(enumerate(pools.values()))
        self.pool_of = {node: pool for pool, nodes in self.pools.items() for node in nodes}
        self.size = {pool: sum(node.gpus for node in nodes) for pool, nodes in self.pools.items()}
        self.held = {name: self.amounts(self.within(name, cluster.running)) for name in self.paths}
        self._shares = {}

    def within(self, name, pods):
        return {pod: pod.node for pod in pods if name in self.paths[pod.job.queue]}

    def amounts(self, placement):
        held = Counter()
        for pod, node in placement.items():
            held["cpu"] += pod.cpu
            if pod.gpus:
                for key in ("gpus", node.model, self.pool_of[node]):
                    held[key] += pod.gpus
        return held

    def reach(self, pods):
        return frozenset(
            pool
            for pool, nodes in self.pools.items()
            if any(pod.gpus and suits(pod, nodes[0]) for pod in pods)
        )

    def borrowed(self, name, held):
        guarantee = self.guarantee[name]
        of_any_type = guarantee["gpus"] - sum(guarantee[model] for model in MODELS)
        return max(0, sum(max(0, held[model] - guarantee[model]) for model in MODELS) - of_any_type)

    def covered(self, name, held):
        return held["gpus"] - self.borrowed(name, held)

    def share(self, name, reach):
        if not name:
            return self.cluster.capacity("cpu") if reach == CPU else total(self.size, reach)
        if (name, reach) not in self._shares:
            parent = self.cluster.queue(name).parent
            siblings = self.cluster.children(parent)
            parts = divide(
                self.share(parent, reach),
                [self._demand(each, reach) for each in siblings],
                [
                    [self._unused(each.name, self.guarantee[each.name], reach) for each in siblings],
                    [self._unused(each.name, Counter(each.deserved), reach) for each in siblings],
                ],
                [each.weight for each in siblings],
            )
            self._shares |= {(each.name, reach): part for each, part in zip(siblings, parts, strict=True)}
        return self._shares[name, reach]

    def _guarantee(self, queue):
        below = sum(map(self._guarantee, self.cluster.children(queue.name)), Counter())
        amounts = Counter(queue.guarantee) | below
        amounts["gpus"] = max(amounts["gpus"], total(amounts, MODELS))
        return amounts

    def _counted(self, name):
        """The queue's running pods, and the waiting ones whose gang is not too large for the cluster."""
        return [pod for pod in self.within(name, self.cluster.pods) if pod.node or self._could_run(pod.job)]

    def _could_run(self, job):
        return all(
            sum(sorted(getattr(pod, key) for pod in job.pods)[: job.minimum]) <= self.cluster.capacity(key)
            for key in ("gpus", "cpu")
        )

    def _by_model(self, amounts, pools):
        return {m: sum(amounts[p] for p in pools if self.pools[p][0].model == m) for m in MODELS}

    def _usable(self, name, reach):
        return self._by_model(self.size, reach & self.reach(self._counted(name)))

    def _elsewhere(self, name, reach):
        return self._by_model(self.held[name], self.pools.keys() - reach)

    def _demand(self, queue, reach):
        if children := self.cluster.children(queue.name):
            wanted = sum(self._demand(child, reach) for child in children)
        else:
            waiting = [pod for pod in self._counted(queue.name) if not pod.node]
            wanted = total(self.held[queue.name], reach) + sum(
                pod.cpu if reach == CPU else pod.gpus
                for pod in waiting
                if reach == CPU or reach & self.reach([pod])
            )
        if reach == CPU:
            return min(wanted, queue.capability.get("cpu", inf))
        usable, elsewhere = self._usable(queue.name, reach), self._elsewhere(queue.name, reach)
        room = sum(min(usable[m], max(0, queue.capability.get(m, inf) - elsewhere[m])) for m in MODELS)
        return min(wanted, room, max(0, queue.capability.get("gpus", inf) - total(elsewhere, MODELS)))

    def _unused(self, name, amounts, reach):
        """What a guarantee or a deserved amount leaves for this reach, after the holdings elsewhere."""
        if reach == CPU:
            return amounts["cpu"]
        usable, elsewhere = self._usable(name, reach), self._elsewhere(name, reach)
        typed = sum(min(usable[m], max(0, amounts[m] - elsewhere[m])) for m in MODELS)
        spent = sum(max(amounts[m], elsewhere[m]) for m in MODELS)
        return typed + max(0, amounts["gpus"] - spent)


def total(amounts, keys):
    return sum(amounts[key] for key in keys)


def divide(amount, demands, floors, weights):
    """Raise everyone to each floor in turn, in proportion if it is short, then to weight times a level."""
    if sum(demands) <= amount:
        return demands
    parts = [0] * len(demands)
    for floor in floors:
        lacks = [
            max(0, min(least, most) - part) for least, most, part in zip(floor, demands, parts, strict=True)
        ]
        if any(lacks):
            scale = min(1, Fraction(amount - sum(parts)) / sum(lacks))
            parts = [part + lack * scale for part, lack in zip(parts, lacks, strict=True)]
    bounds = list(zip(parts, demands, map(Fraction, weights), strict=True))

    def at(level):
        return [min(most, max(least, weight * level)) for least, most, weight in bounds]

    # The sum is linear in the level, except where someone leaves a floor or meets a demand.
    bends = sorted({n / weight for least, most, weight in bounds for n in (least, most)})
    low, high = next(pair for pair in pairwise(bends) if sum(at(pair[1])) > amount)
    return at(low + (high - low) * (amount - sum(at(low))) / (sum(at(high)) - sum(at(low))))
