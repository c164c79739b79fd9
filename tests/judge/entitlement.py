"""Guarantees and shares, as docs/shares.md defines them. The empty queue name is the whole cluster."""

from collections import Counter, defaultdict
from fractions import Fraction
from functools import cached_property

from tests.judge.cluster import MODELS, suits


class Entitlement:
    """Holdings and shares are counters, keyed by `gpus`, `cpu`, a model or a pool's number."""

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

    def within(self, name, pods):
        return {pod: pod.node for pod in pods if name in self.paths[pod.job.queue]}

    def amounts(self, placement):
        total = Counter()
        for pod, node in placement.items():
            total["cpu"] += pod.cpu
            if pod.gpus:
                for key in ("gpus", node.model, self.pool_of[node]):
                    total[key] += pod.gpus
        return total

    def usable(self, pods):
        return [
            pool
            for pool, nodes in self.pools.items()
            if any(pod.gpus and suits(pod, nodes[0]) for pod in pods)
        ]

    def borrowed(self, name, held):
        guarantee = self.guarantee[name]
        of_any_type = guarantee["gpus"] - sum(guarantee[model] for model in MODELS)
        return max(0, sum(max(0, held[model] - guarantee[model]) for model in MODELS) - of_any_type)

    def covered(self, name, held):
        return held["gpus"] - self.borrowed(name, held)

    @cached_property
    def share(self):
        shares = {"": {**self.size, "cpu": self.cluster.capacity("cpu")}}
        demands = {name: self._demand(self.cluster.queue(name)) for name in self.paths}
        for parent in ["", *sorted(self.paths, key=lambda name: len(self.paths[name]))]:
            children = self.cluster.children(parent)
            wants = [demands[child.name] for child in children]
            pairs = list(zip(children, wants, strict=True))
            floors = [
                [self._spread(self.guarantee[child.name], want) for child, want in pairs],
                [self._spread(Counter(child.deserved), want) for child, want in pairs],
            ]
            for key, amount in shares[parent].items():
                parts = divide(
                    amount,
                    [want[key] for want in wants],
                    [[each[key] for each in floor] for floor in floors],
                    [child.weight for child in children],
                )
                for child, part in zip(children, parts, strict=True):
                    shares.setdefault(child.name, {})[key] = part
        return shares

    def _guarantee(self, queue):
        below = sum(map(self._guarantee, self.cluster.children(queue.name)), Counter())
        total = Counter(queue.guarantee) | below
        total["gpus"] = max(total["gpus"], sum(total[model] for model in MODELS))
        return total

    def _of_type(self, key):
        return [pool for pool, nodes in self.pools.items() if key in ("gpus", nodes[0].model)]

    def _demand(self, queue):
        held, demand = self.held[queue.name], Counter()
        for child in self.cluster.children(queue.name):
            demand.update(self._demand(child))
        pods = [pod for pod in self.cluster.pods if pod.job.queue == queue.name]
        spread, waiting = Counter(), Counter()
        for pod in pods:
            demand["cpu"] += pod.cpu
            pools = self.usable([pod])
            room = sum(self.size[pool] for pool in pools)
            for pool in pools:
                if pod.node:
                    spread[pool] += Fraction(pod.gpus * self.size[pool], room)
                else:
                    waiting[pool] += pod.gpus
        if pods:
            demand.update({pool: max(held[pool], spread[pool]) + waiting[pool] for pool in self.pools})
        for key in (*MODELS, "gpus"):
            pools = self._of_type(key)
            beyond = sum(demand[pool] - held[pool] for pool in pools)
            if key in queue.capability and beyond and held[key] + beyond > queue.capability[key]:
                scale = Fraction(max(0, queue.capability[key] - held[key])) / beyond
                for pool in pools:
                    demand[pool] = held[pool] + (demand[pool] - held[pool]) * scale
        return demand

    def _spread(self, amounts, demand):
        """Amounts of one model first, then the rest of the total over the demand that is left."""
        spread = Counter({"cpu": min(amounts["cpu"], demand["cpu"])})
        rest = amounts["gpus"] - sum(amounts[model] for model in MODELS)
        for key, amount in (*((model, amounts[model]) for model in MODELS), ("gpus", rest)):
            if amount > 0:
                unmet = {pool: demand[pool] - spread[pool] for pool in self._of_type(key)}
                if total := sum(unmet.values()):
                    spread.update({p: n * min(1, Fraction(amount) / total) for p, n in unmet.items()})
        return spread


def divide(amount, demands, floors, weights):
    """Raise everyone to each floor in turn, in proportion if it is short, then divide the rest by weight."""
    if sum(demands) <= amount:
        return demands
    parts = [0] * len(demands)
    for floor in floors:
        lacks = [max(0, least - part) for least, part in zip(floor, parts, strict=True)]
        if any(lacks):
            scale = min(1, Fraction(amount - sum(parts)) / sum(lacks))
            parts = [part + lack * scale for part, lack in zip(parts, lacks, strict=True)]
    left, weight = Fraction(amount - sum(parts)), sum(weights)
    for n in sorted(range(len(parts)), key=lambda n: Fraction(demands[n] - parts[n]) / weights[n]):
        given = min(demands[n] - parts[n], left * weights[n] / weight)
        parts[n] += given
        left, weight = left - given, weight - weights[n]
    return parts
