"""A run of like pods must give exactly what placing them one by one gives."""

import pytest

from streams.scheduler.placement.attempt import Attempt
from streams.scheduler.placement.like_pods import LikePods
from tests.support.builders import bound, gang, node, pod, terminating
from tests.support.controls import maintained
from tests.support.gpus import hami_node
from tests.support.random_constraints import KINDS, NAMESPACES, Generator
from tests.support.scenario import Scenario

SEEDS = range(40)
QUEUES = ("a", "b", "c")
MODEL = "nvidia.com/gpu.product"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
PACKING = [["gang", "predicates", "binpack"]]
OWN_FIELDS = ("schedulerName", "containers", "initContainers")


class Bursts(Generator):
    def policy(self):
        packing = self.choice([["fragmentation"], ["fragmentation", "binpack"], ["binpack"], ["bestfit"], []])
        others = self.some(["priority", "fairshare", "drf", "proportion", "proportion", "nodeorder"], 2, 6)
        return {
            "tiers": [["gang", "predicates"], [*dict.fromkeys(others), *packing]],
            "queues": [{"name": name, "weight": self.randint(1, 3), **self.limit()} for name in QUEUES],
        }

    def limit(self):
        amount = self.randint(6, 60)
        terms = [
            {"capability": {"gpus": amount}},
            {"capability": {"gpus/H100": amount // 2}},
            {"guarantee": {"gpus": amount // 3}},
            {"perUser": {"gpus": amount}},
        ]
        return self.choice([{}, {}, *terms])

    def node(self, name):
        """Most nodes are of a few kinds, so that they meet the same states."""
        if self.chance(0.2):
            return hami_node(name) if self.chance(0.3) else super().node(name)
        model, gpus, cpu = self.choice([("H100", 4, 64), ("H100", 4, 64), ("H100", 4, 8), ("A100", 2, 32)])
        labels = self.labels({"topology.kubernetes.io/zone": "abc", "rack": ["r1", "r2"]}) | {MODEL: model}
        taints = [{"key": "spot", "effect": "PreferNoSchedule"}] if self.chance(0.15) else []
        made = node(name, gpus, cpu=cpu, labels=labels, taints=taints)
        return maintained(made) if self.chance(0.05) else made

    def holder(self, name):
        made = bound(pod(name, 1, cpu=1, queue=self.choice(QUEUES)), self.choice(self.node_names))
        if self.chance(0.1):
            self.add_preference(made["spec"])
        return terminating(made, "08:10") if self.chance(0.5) else made

    def add_preference(self, spec):
        term = {"topologyKey": "rack", "labelSelector": {}, "namespaceSelector": {}}
        preferred = [{"weight": 50, "podAffinityTerm": term}]
        kind = self.choice(["podAffinity", "podAntiAffinity"])
        spec.setdefault("affinity", {})[kind] = {PREFERRED: preferred}

    def burst(self, name):
        """Like pods: each a job, those of one owner, or gangs."""
        template = self.pod(name, [self.choice(KINDS)] if self.chance(0.3) else [])
        spec = {key: value for key, value in template["spec"].items() if key not in OWN_FIELDS}
        if self.chance(0.1):
            self.add_preference(spec)
        if self.chance(0.3):
            in_rack = {"matchExpressions": [{"key": "rack", "operator": "In", "values": ["r1"]}]}
            spec["affinity"].setdefault("nodeAffinity", {})[PREFERRED] = [
                {"weight": 1, "preference": in_rack}
            ]
        marks = self.choice([{}] * 5 + [{"slotstream/time-limit": "30m"}, {"slotstream/topology": "rack"}])
        gpus = self.choice([0, 1, 1, 1, 1, 2, 4])
        options = spec | {
            "cpu": self.choice([1, 1, 3]),
            "queue": self.choice(QUEUES),
            "priority": self.choice([0, 0, 5]),
            "labels": template["metadata"]["labels"],
            "annotations": marks | ({"gpu-fraction": "0.3"} if not gpus and self.chance(0.6) else {}),
        }
        made = self.like_pods(name, gpus, options)
        for each in made:
            each["spec"]["containers"][0]["ports"] = template["spec"]["containers"][0].get("ports", [])
        return made

    def like_pods(self, name, gpus, options):
        count, form = self.randint(12, 40), self.choice(["jobs", "jobs", "owner", "gangs"])
        if form == "gangs":
            size = self.randint(2, 6)
            return [each for n in range(count // 4) for each in gang(f"{name}-{n}", size, gpus, **options)]
        owner = ("ReplicaSet", name) if form == "owner" else None
        namespaces = self.some(NAMESPACES)
        return [
            pod(f"{name}-{n}", gpus, owner=owner, namespace=self.choice(namespaces), **options)
            for n in range(count)
        ]


def everything_published(seed):
    dice = Bursts(seed, 24)
    objects = dice.cluster()
    residents = [dice.resident(f"resident{n}") for n in range(dice.choice([0, 0, 4]))]
    holders = [dice.holder(f"holder{n}") for n in range(dice.randint(0, 6))]
    scenario = Scenario(objects, residents, holders, mode=dice.choice(["bind", "shadow"]), **dice.policy())
    for step in range(3):
        outcome = scenario.apply(*(dice.burst(f"burst{step}{n}") for n in range(dice.choice([1, 1, 2]))))
        if dice.chance(0.7):
            scenario.confirm(outcome)
        scenario.advance(60)
        scenario.delete(*[name for name in outcome.bindings if dice.chance(0.4)])
    assert not scenario.dead_letters
    return scenario.events, scenario.controls, scenario.records


def test_a_run_of_like_pods_is_placed_as_one_by_one(monkeypatch):
    take, put = LikePods.take, Attempt.put
    foreseen, measured = {}, {}

    def take_and_note(like_pods, fit, task, row, on_node):
        if assignment := take(like_pods, fit, task, row, on_node):
            foreseen[len(measured)] = fit.scores[row]
        return assignment

    def put_and_count(attempt, task, *, future):
        placed = put(attempt, task, future=future)
        measured[len(measured)] = None
        return placed

    def put_and_measure(attempt, task, *, future):
        placed, fits = put(attempt, task, future=future), attempt.fits
        measured[len(measured)] = placed and fits.of(task.shape).scores[fits.table.row_of[task.node_name]]
        return placed

    monkeypatch.setattr(LikePods, "take", take_and_note)
    monkeypatch.setattr(Attempt, "put", put_and_count)
    in_runs = [everything_published(seed) for seed in SEEDS]
    assert len(foreseen) > 5 * len(SEEDS)

    measured.clear()
    monkeypatch.setattr(LikePods, "fit_for", lambda *_: None)
    monkeypatch.setattr(Attempt, "put", put_and_measure)
    for seed, published in zip(SEEDS, in_runs, strict=True):
        assert everything_published(seed) == published, f"seed {seed}"
    # A wrong score seldom changes a placement, so the scores are compared too.
    assert foreseen == pytest.approx({number: measured[number] for number in foreseen}, abs=1e-9)


def test_a_run_ends_when_another_pod_leaves():
    holders = [bound(pod(name, 2), "a") for name in ("stays", "leaves")]
    scenario = Scenario(node("a", 4), node("b", 8), node("c", 8), holders, tiers=PACKING)
    scenario.apply([pod(f"early{n}", 2) for n in range(6)])

    scenario.delete("leaves")

    assert scenario.apply(pod("late", 2)).bindings == {"late": "a"}


def test_a_node_with_a_terminating_pod_is_not_taken_for_one_that_is_as_full():
    staying, leaving = (bound(pod(f"on-{name}", 4), name) for name in "ab")
    nodes = [node(name, 8) for name in "abc"]
    scenario = Scenario(nodes, staying, terminating(leaving, "08:10"))

    table = scenario.engine.state.context.scheduler.session.table

    assert table.state_of(table.row_of["a"]) != table.state_of(table.row_of["b"])


def test_what_a_run_has_learnt_is_forgotten_with_the_scores():
    scenario = Scenario([node(name, 4) for name in "abc"], [pod(f"p{n}") for n in range(10)])
    fits = scenario.engine.state.context.scheduler.session.fits
    fit = fits.of(next(iter(scenario.job("p0").tasks.values())).shape)
    assert fit.steps

    fits.forget_scores()

    assert not fit.steps
