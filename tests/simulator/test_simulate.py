import random
from collections import Counter

import pytest

from streams.errors import InvalidInputError

# On one node, the second job must wait for the first, and the third fits beside the first.
THREE_JOBS = "submitted,duration,gpus\n0,2h,4\n3600,1h,8\n3600,4h,4\n"


def random_trace(seed, jobs=120):
    chance = random.Random(seed)
    sizes = (0.25, 0.5, 0.7, 1, 1, 1, 2, 4, 8, 12, 16)
    rows = [
        (
            chance.randrange(20_000),
            chance.randrange(3000),
            chance.choice(sizes),
            chance.choice("abc"),
            chance.randrange(2),
        )
        for _ in range(jobs)
    ]
    return rows, "submitted,duration,gpus,queue,priority\n" + "".join(
        ",".join(map(str, row)) + "\n" for row in rows
    )


@pytest.mark.parametrize(
    ("policy", "starts"),
    [("fifo", [0, 2, 3]), ("greedy", [0, 5, 1]), ("bestfit", [0, 5, 1]), ("default", [0, 2, 3])],
)
def test_each_policy_on_a_worked_example(simulate, policy, starts):
    (result,), pods = simulate(THREE_JOBS, "--nodes", "1x8", "--policy", policy)

    assert [int(each["started"]) / 3600 for each in pods] == starts
    assert (result["policy"], result["jobs"], result["gpuHours"]) == (policy, 3, 32)
    assert result["meanWaitHours"] == pytest.approx((sum(starts) - 2) / 3)
    assert result["allocationPercent"] == pytest.approx(100 * 32 / 8 / max(starts[1] + 1, starts[2] + 4))
    assert result["largeJobP99WaitHours"] is None


@pytest.mark.parametrize(("policy", "seed"), [("default", 0), ("default", 1), ("fifo", 0), ("greedy", 0)])
def test_no_card_is_overfilled_and_every_job_runs_its_time(simulate, policy, seed):
    rows, trace = random_trace(seed)

    (result,), pods = simulate(trace, "--nodes", "3x8", "--policy", policy)

    assert result["gpuHours"] == pytest.approx(sum(row[1] * row[2] for row in rows) / 3600)
    assert (result["evictions"] > 0) == (policy == "default")
    changes, starts = [], {}
    for each in pods:
        cards, began, ended = each["devices"].split("|"), int(each["started"]), int(each["ended"])
        assert int(each["submitted"]) <= began <= ended
        starts.setdefault(int(each["row"]), Counter())[began] += float(each["gpus"])
        for card in cards if ended > began else ():
            share = float(each["gpus"]) / len(cards)
            changes += [(began, share, (each["node"], card)), (ended, -share, (each["node"], card))]
    held = Counter()
    for _, change, card in sorted(changes):
        held[card] += change
        assert held[card] < 1.000001
    assert all(gpus % rows[row][2] < 1e-9 for row, at_once in starts.items() for gpus in at_once.values())
    if policy == "fifo":
        in_order = [min(starts[row]) for row in sorted(starts, key=lambda row: (rows[row][0], row))]
        assert in_order == sorted(in_order)


def test_the_scheduler_cannot_tell_how_long_a_job_will_run(simulate):
    """Making the jobs that outlast a moment longer changes nothing before that moment."""
    rows, trace = random_trace(7)
    _, pods = simulate(trace, "--nodes", "3x8", "--no-eviction")
    early = [each for each in pods if int(each["started"]) <= 10_000]
    for row in {int(each["row"]) for each in pods if int(each["ended"]) > 10_000}:
        rows[row] = (rows[row][0], rows[row][1] + 10**6, *rows[row][2:])
    longer = trace.partition("\n")[0] + "".join("\n" + ",".join(map(str, row)) for row in rows)

    _, again = simulate(longer, "--nodes", "3x8", "--no-eviction")

    assert len(early) > 30
    assert [each | {"ended": ""} for each in again if int(each["started"]) <= 10_000] == [
        each | {"ended": ""} for each in early
    ]


@pytest.mark.parametrize(
    ("option", "evictions", "gpu_hours"),
    [
        ((), 1, 24),
        (("--lose-progress",), 1, 32),
        (("--no-eviction",), 0, 24),
        (("--checkpoint-every", "45m"), 1, 26),
        (("--checkpoint-every", "30m"), 1, 24),
        (("--checkpoint-every", "2h"), 1, 32),
    ],
)
def test_eviction(simulate, option, evictions, gpu_hours):
    (result,), pods = simulate(
        "submitted,duration,gpus,priority\n0,2h,8,0\n3600,1h,8,9", "--nodes", "1x8", *option
    )

    assert (result["evictions"], result["gpuHours"], len(pods)) == (evictions, gpu_hours, 2 + evictions)
    assert (result["meanWaitHours"], result["lostGpuHours"]) == (0.5, gpu_hours - 24)


def test_the_hours_held_are_the_work_plus_what_evictions_undid(simulate):
    rows, trace = random_trace(1)

    (result,), _ = simulate(trace, "--nodes", "3x8", "--checkpoint-every", "10m")

    assert result["lostGpuHours"] > 0
    work = sum(row[1] * row[2] for row in rows) / 3600
    assert result["gpuHours"] == pytest.approx(work + result["lostGpuHours"])


def test_a_job_that_could_never_fit_is_reported_and_blocks_nothing(simulate, monkeypatch):
    notes = []
    monkeypatch.setattr("streams.cli.commands.simulate.note", notes.append)

    (result,), pods = simulate(
        "submitted,duration,gpus\n0,60,12\n1,60,1", "--nodes", "1x8", "--policy", "fifo"
    )

    assert [(each["row"], each["node"], each["started"]) for each in pods] == [
        ("0", "", ""),
        ("0", "", ""),
        ("1", "node-0", "1"),
    ]
    assert (result["unplacedJobs"], result["meanWaitHours"]) == (1, 0)
    assert "(row 0) could never fit 1x8" in notes[0]


def test_a_configuration_file_is_a_policy(simulate, tmp_path):
    policy = tmp_path / "budget.yaml"
    policy.write_text("scheduling: {budgets: [{queue: a, gpuHours: 1, period: daily, whenSpent: stop}]}")

    _, pods = simulate(
        "submitted,duration,gpus,queue\n0,2h,1,a\n7200,1h,1,a", "--nodes", "1x8", "--policy", policy
    )

    assert [each["started"] for each in pods] == ["0", "86400"]


def test_a_job_that_its_queue_never_allows_does_not_keep_the_run_going(simulate, tmp_path):
    policy = tmp_path / "limit.yaml"
    policy.write_text("scheduling: {queues: [{name: a, capability: {gpus: 2}}]}")

    (result,), _ = simulate(
        "submitted,duration,gpus,queue\n0,1h,1,a\n1,1h,4,a", "--nodes", "1x8", "--policy", policy
    )

    assert (result["unplacedJobs"], result["spanHours"]) == (1, 1)


def test_fleets_and_policies_side_by_side(cli, tmp_path):
    (tmp_path / "trace.csv").write_text(THREE_JOBS)
    fleets, policies = ("--nodes", "1x8", "--nodes", "2x8"), ("--policy", "fifo", "--policy", "greedy")

    lines = cli("simulate", "--trace", tmp_path / "trace.csv", *fleets, *policies).splitlines()

    assert [(*line.split()[:2], line.split()[5]) for line in lines[1:5]] == [
        ("fifo", "1x8", "1.00"),
        ("greedy", "1x8", "1.33"),
        ("fifo", "2x8", "0.00"),
        ("greedy", "2x8", "0.00"),
    ]
    assert sum(line.startswith("fifo on 1x8") and "█" in line for line in lines) == 2


def test_packing_fills_to_the_load_and_depends_only_on_the_seed(simulate):
    trace, arguments = "gpus\n0.3\n0.6\n1\n2\n", ("--nodes", "10x4", "--protocol", "packing")

    (result,), pods = simulate(trace, *arguments, "--seed", "1")

    assert 51 <= sum(float(each["gpus"]) for each in pods) <= 53
    placed = sum(float(each["gpus"]) for each in pods if each["node"])
    assert result["allocationPercent"] == pytest.approx(100 * placed / 40, abs=0.8)
    assert result["unplacedJobs"] == sum(not each["node"] for each in pods) > 0
    assert {each["started"] for each in pods} == {""}
    assert (
        simulate(trace, *arguments, "--seed", "1")[1] == pods != simulate(trace, *arguments, "--seed", "2")[1]
    )


def test_the_default_packs_a_mixed_fleet_better_than_best_fit(simulate, tmp_path):
    fleet = tmp_path / "fleet.csv"
    fleet.write_text("count,gpus,cpus\n12,8,64\n12,2,96\n")
    trace = "gpus,cpus\n1,4\n1,8\n1,16\n0.5,4\n0.25,2\n0.75,4\n0,16\n2,12\n"

    results, _ = simulate(
        trace, "--nodes", fleet, "--protocol", "packing", "--policy", "default", "--policy", "bestfit"
    )

    assert results[0]["allocationPercent"] > results[1]["allocationPercent"] + 1


@pytest.mark.parametrize(
    ("trace", "arguments", "message"),
    [
        ("gpus\n1", ("--nodes", "1x8"), "use --protocol packing"),
        ("gpus\n0", ("--nodes", "1x8", "--protocol", "packing"), "nothing to pack"),
        (THREE_JOBS, ("--nodes", "80"), "neither a file nor a fleet"),
        (THREE_JOBS, ("--nodes", "0x8"), "use 1 to"),
        (THREE_JOBS, ("--nodes", "1x8", "--policy", "best"), "one of default, fifo, greedy, bestfit"),
    ],
)
def test_mistakes_name_their_remedy(simulate, trace, arguments, message):
    with pytest.raises(InvalidInputError, match=message):
        simulate(trace, *arguments)


def test_placements_never_overwrite_the_trace(cli, tmp_path):
    trace = tmp_path / "trace.csv"
    trace.write_text(THREE_JOBS)

    with pytest.raises(InvalidInputError, match="would overwrite"):
        cli("simulate", "--trace", trace, "--nodes", "1x8", "--placements", trace)
    assert trace.read_text() == THREE_JOBS
