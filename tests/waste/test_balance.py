"""Allocated hours and the causes add up to the capacity, for every pool and period of random clusters."""

from collections import Counter
from random import Random

import msgspec
import pytest

from streams.messages.records import IdleCauses
from streams.reports import ReportQuery, capacity_report
from streams.reports.waste.report import waste_report
from streams.settings.billing import BillingSettings
from streams.timestamps import HOUR, MINUTE
from tests.support.builders import bound, gang, node, pod, queue
from tests.support.scenario import Scenario

SEEDS = range(9)
UNALLOCATED = {"no-demand", "fragmentation", "reserved", "limit", "unavailable", "other"}
BILLING = msgspec.convert({"prices": [{"gpuHour": 1}, {"pool": "p1", "gpuHour": 3}]}, BillingSettings)


def random_node(random, number):
    labels = {"slotstream/pool": f"p{number % 2}"}
    state = {"ready": random.random() > 0.15, "unschedulable": random.random() < 0.15}
    return node(f"n{number}", 4 if number == 4 else 8, labels=labels, **state)


def random_job(random, name):
    options = {"queue": random.choice(["default", "default", "capped"]), "cpu": random.choice([1, 1, 40])}
    if random.random() < 0.3:
        options["nodeSelector"] = {"slotstream/pool": random.choice(["p0", "p1"])}
    if random.random() < 0.1:
        options["schedulingGates"] = [{"name": "gate"}]
    if random.random() < 0.25:
        return gang(name, random.randint(2, 3), random.choice([4, 8]), **options)
    return [pod(name, random.choice([1, 2, 3, 8]), **options)]


def random_run(seed):
    """Returns the cluster, and the GPU-hours that its API server showed as asked for and unbound."""
    random, mode = Random(seed), ("bind", "observe", "shadow")[seed % 3]
    nodes = [random_node(random, number) for number in range(5)]
    config = {"accounting": {"poolLabels": ["slotstream/pool"]}}
    capped = queue("capped", capability={"nvidia.com/gpu": "6"})
    cluster, asked = Scenario(nodes, capped, mode=mode, config=config), 0

    def pods(phase):
        found = [each for each in cluster.objects.values() if each["kind"] == "Pod"]
        return [each for each in found if each["status"]["phase"] == phase]

    def gpus(made):
        return int(made["spec"]["containers"][0]["resources"]["requests"]["nvidia.com/gpu"])

    for step in range(50):
        lasted = random.randint(1, 20) * MINUTE
        asked += sum(map(gpus, pods("Pending"))) * lasted / HOUR
        time, draw = cluster.now + lasted, random.random()
        if draw < 0.5:
            outcome = cluster.apply(random_job(random, f"job{step}"), time=time)
        elif draw < 0.85 and (running := pods("Running")):
            outcome = cluster.finish(random.choice(running)["metadata"]["name"], time=time)
        else:
            outcome = cluster.apply(random_node(random, random.randrange(5)), time=time)
        while mode == "bind" and outcome.bindings:
            outcome = cluster.confirm(outcome)
        for made in pods("Pending") if mode != "bind" else ():
            target = random.choice(nodes[:4])["metadata"]["name"]
            held = sum(gpus(each) for each in pods("Running") if each["spec"]["nodeName"] == target)
            if held + gpus(made) <= 8:
                cluster.apply(bound(made, target, cluster.now))
        if random.random() < 0.05:
            outcome = cluster.restart()
            while mode == "bind" and outcome.bindings:
                outcome = cluster.confirm(outcome)
    return cluster, asked


def test_allocated_hours_and_the_causes_add_up_to_the_capacity(warehouse):
    asked, records, claimed = {}, [], Counter()
    for seed in SEEDS:
        cluster, asked[f"c{seed}"] = random_run(seed)
        for record in cluster.records:
            # Pods of one name and UID would make twins of the clusters.
            own = {"uid": f"{seed}-{record.uid}"} if hasattr(record, "uid") else {}
            records.append(msgspec.structs.replace(record, cluster=f"c{seed}", **own))
        samples = [each for each in cluster.records if isinstance(each, IdleCauses)]
        for sample, until in zip(samples, [*(each.time for each in samples[1:]), cluster.now], strict=True):
            claimed[f"c{seed}"] += sum(each.gpus for each in sample.shares) * (until - sample.time) / HOUR
    repeated = [*records, *Random(0).sample(records, len(records) // 3)]
    assert not warehouse.store(repeated)

    query = ReportQuery(by=["cluster", "pool"], period="hourly")
    wasted, (waste, _) = {}, waste_report(warehouse, BILLING, query)
    for row in waste.rows:
        wasted.setdefault((row["period"], row["cluster"], row["pool"]), {})[row["cause"]] = row
    assert {row["cause"] for row in waste.rows} == UNALLOCATED
    capacity = capacity_report(warehouse, BILLING, query).rows
    assert len(capacity) > 100
    for row in capacity:
        causes = wasted.pop((row["period"], row["cluster"], row["pool"]), {})
        unallocated = sum(each["gpuHours"] for each in causes.values())
        assert row["allocatedGpuHours"] + unallocated == pytest.approx(row["capacityGpuHours"])
        assert causes.get("unavailable", {}).get("gpuHours", 0) == pytest.approx(row["unavailableGpuHours"])
        assert sum(each["cost"] for each in causes.values()) == pytest.approx(
            (row["idleCost"] or 0) + (row["unavailableCost"] or 0)
        )
    assert not wasted

    # The sum would balance whatever the engine said, so its shares are held to the ledger and to the demand too.
    for name in asked:
        own = [row for row in waste.rows if row["cluster"] == name]
        blamed = sum(row["gpuHours"] for row in own if row["cause"] not in ("no-demand", "unavailable"))
        assert blamed == pytest.approx(claimed[name])
        assert 0 < blamed <= asked[name]
