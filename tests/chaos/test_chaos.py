"""The short form of `make chaos`, and proof that its checker can fail."""

import asyncio
import random
from copy import deepcopy

import pytest

from tests.chaos.checker import (
    DELETION_ERROR_MS,
    History,
    long_stalls,
    longest_stall,
    violations,
    wrong_total,
)
from tests.chaos.claims import Claims
from tests.chaos.experiment import run_experiment
from tests.chaos.faults import FAULTS, plan
from tests.chaos.rig import DRA_NODES
from tests.chaos.truth import Truth, witness
from tests.support.connector import eventually, running
from tests.support.servers.availability import skip_if_unavailable
from tools.stack.manifests import gang, node

ROUNDS = [
    ["worker: kill -9", "connector: expired watch", "ClickHouse: refuses writes"],
    ["connector: kill -9 in the middle of a gang", "sink: pause"],
    ["connector: kill -9 between a claim and its binding", "worker: cut off from Kafka"],
    ["worker: pause", "connector: pause", "sink: kill -9"],
    ["Kafka: kill -9 and restart", "kube-apiserver: kill -9 and restart"],
]

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    logs = tmp_path_factory.mktemp("chaos")
    print(f"The logs are in {logs}")
    with skip_if_unavailable():
        return asyncio.run(run_experiment(ROUNDS, 1, logs, short=True))


def test_bills_and_placements_stay_right_through_real_faults(outcome):
    assert outcome.problems == []
    assert outcome.faults == sum(map(len, ROUNDS))
    assert sum(not row["estimated"] for row in outcome.history.rows) > 50
    assert outcome.claims.allocations > 10


@pytest.mark.parametrize(
    ("ending", "spoil", "complaint"),
    [
        ("holds", lambda rows, row: rows.remove(row), "not billed"),
        ("holds", lambda _, row: row.update(end_ms=row["start_ms"], estimated=True), "wrong end"),
        ("finished", lambda rows, row: rows.append(row), "billed 2 times"),
        ("finished", lambda rows, row: rows.append(row | {"uid": "phantom"}), "billed, but it never existed"),
        ("finished", lambda _, row: row.update(gpus=row["gpus"] + 1), "wrong gpus"),
        ("finished", lambda _, row: row.update(start_ms=row["start_ms"] - 1), "wrong start_ms"),
        ("finished", lambda _, row: row.update(end_ms=row["end_ms"] - 1), "wrong end"),
        ("finished", lambda _, row: row.update(end_ms=None), "wrong end"),
        ("finished", lambda _, row: row.update(end_ms=row["end_ms"] + 2000, estimated=True), "wrong end"),
        ("deleted", lambda _, row: row.update(end_ms=row["end_ms"] + 3 * DELETION_ERROR_MS), "wrong end"),
    ],
)
def test_the_checker_notices_a_spoilt_ledger(outcome, ending, spoil, complaint):
    history = deepcopy(outcome.history)

    def ended_so(row):
        life = history.truth.lives[row["uid"]]
        return ending == ("holds" if life.holds else "finished" if life.finished else "deleted")

    spoil(history.rows, next(row for row in history.rows if ended_so(row) and not row["estimated"]))
    (new,) = set(violations(history)) - set(outcome.problems)
    assert new.startswith(complaint)


@pytest.mark.parametrize(("factor", "complaints"), [(1, 0), (0.994, 1), (1.006, 1)])
def test_the_checker_notices_a_total_that_is_out_by_more_than_half_a_percent(outcome, factor, complaints):
    history = deepcopy(outcome.history)
    history.rows = [
        {"gpus": life.gpus * factor, "start_ms": life.bound, "end_ms": life.finished or life.deleted}
        for life in history.truth.lives.values()
        if life.node
    ]
    assert len(list(wrong_total(history))) == complaints


async def test_the_checker_notices_a_careless_scheduler_on_a_real_server(kube):
    kube.create(node("a"))
    truth, version = Truth({"a": 8}), kube.request("GET", "/api/v1/pods")["metadata"]["resourceVersion"]
    members = [kube.create(each) for each in gang("careless", 3, gpus=5)]
    for member in members[:2]:
        binding = {"metadata": {"name": member["metadata"]["name"]}, "target": {"name": "a"}}
        kube.request("POST", f"{kube.path(member)}/binding", binding)
    kube.delete(members[0])
    async with running(witness(kube, truth, version)):
        await eventually(lambda: len(truth.changes) == 3)
    assert violations(History(truth, [], []))[:2] == [
        "overcommitted: with careless-1, a holds 10 GPUs",
        "partly bound: careless is left with 1 of its 3 pods",
    ]


def test_the_checker_notices_a_device_that_is_doubled_leaked_or_missing(outcome):
    claims, lives = deepcopy(outcome.claims), outcome.history.truth.lives
    _, devices, _ = next(iter(claims.live.values()))
    results = [{"pool": pool, "device": device} for pool, device in devices]
    status = {"allocation": {"devices": {"results": results}}}
    claims.note("MODIFIED", {"metadata": {"uid": "stray", "name": "stray"}, "status": status})
    assert [each.partition(" ")[0] for each in claims.doubled + claims.leaked(lives)] == [
        "doubled:",
        "leaked:",
    ]
    assert next(Claims().unserved(lives, DRA_NODES)).startswith("without its devices")


def test_the_checker_notices_a_stall_that_lasts_to_the_end():
    truth = Truth({}, changes=[(1000, "a", 1), (4000, "b", 1), (9000, "a", -1)])
    stalls = [(f"until {end}", longest_stall(truth, 0, end)) for end in (5000, 18_900, 19_000)]
    assert [seconds for _, seconds in stalls] == [3, 14.9, 15]
    assert long_stalls(stalls) == ["stalled for 15.0 s: until 19000"]


def test_a_plan_follows_its_seed_and_has_every_fault():
    count = 4 * len(FAULTS)
    rounds = plan(count, random.Random(1))
    assert rounds == plan(count, random.Random(1)) != plan(count, random.Random(2))
    assert sorted(name for names in rounds for name in names) == sorted([*FAULTS] * 4)
