"""What makes the rows of a comparison comparable, and what they cost."""

import pytest

from tests.support.rows import pick

PRICES = "billing: {prices: [{model: NVIDIA-H100-80GB-HBM3, gpuHour: 4}, {model: A100, gpuHour: 2}]}"
TWO_TEAMS = "submitted,duration,gpus,queue,models\n0,2h,8,a,H100\n0,1h,8,a,H100\n0,3h,4,b,A100\n"


@pytest.fixture
def notes(monkeypatch):
    said = []
    monkeypatch.setattr("streams.cli.commands.simulate.note", said.append)
    monkeypatch.setattr("streams.cli.render.simulation.note", said.append)
    return said


def test_nodes_of_no_model_take_jobs_that_name_one(simulate, notes):
    results, _ = simulate(
        TWO_TEAMS, "--nodes", "1x8", "--nodes", "1x8:nvidia-h100+1x8:A100", "--policy", "fifo"
    )

    assert pick(results, "unplacedJobs", "comparedJobs", "gpuHours") == [(0, 3, 36), (0, 3, 36)]
    assert "3 job(s) (row 0, 1, 2) want certain models" in notes[0]


def test_a_job_that_one_fleet_cannot_hold_is_kept_from_all(simulate, notes):
    trace = "submitted,duration,gpus\n0,9h,16\n1,1h,8\n"

    results, _ = simulate(trace, "--nodes", "1x8", "--nodes", "2x8")

    assert pick(results, "unplacedJobs", "comparedJobs", "gpuHours", "meanWaitHours") == [
        (1, 1, 8, 0),
        (0, 1, 8, 0),
    ]
    assert "leave out 1 of 2 jobs, with 94.7% of the work, in every row" in notes[-1]


def test_the_table_warns_when_only_some_rows_ran_a_job(cli, tmp_path):
    (tmp_path / "limit.yaml").write_text("scheduling: {queues: [{name: a, capability: {gpus: 4}}]}")
    (tmp_path / "trace.csv").write_text(TWO_TEAMS)
    policies = ("--policy", "default", "--policy", tmp_path / "limit.yaml")

    lines = cli("simulate", "--trace", tmp_path / "trace.csv", "--nodes", "3x8", *policies).splitlines()

    assert [line.split()[1:5] for line in lines[1:3]] == [["3", "0", "1", "12.00"], ["3", "2", "1", "12.00"]]
    assert "leave out 2 of 3 jobs" in lines[3]
    assert "cannot be compared fairly" in lines[4]


def test_cost_by_queue_and_of_the_fleet(simulate, tmp_path):
    (tmp_path / "prices.yaml").write_text(PRICES)
    fleets = ("--nodes", "1x8:H100+1x8:A100", "--nodes", "2x8:H100+1x8:A100", "--nodes", "3x8")
    arguments = (*fleets, "--config", tmp_path / "prices.yaml", "--policy", "greedy")

    totals, _ = simulate(TWO_TEAMS, *arguments)
    parts, _ = simulate(TWO_TEAMS, *arguments, "--by", "queue")

    assert pick(totals, "cost", "fleetCost") == [(120, 3 * 48), (120, 3 * 80), (None, None)]
    assert pick(parts[:4], "queue", "jobs", "cost", "meanWaitHours") == [
        ("a", 2, 96, 1),
        ("b", 1, 24, 0),
        ("a", 2, 96, 0),
        ("b", 1, 24, 0),
    ]


def test_a_job_just_over_its_time_limit_runs_to_its_end(simulate, notes):
    trace = "submitted,duration,gpus,time_limit\n0,3621,8,1h\n1,60,8,1h\n"

    (result,), pods = simulate(trace, "--nodes", "1x8", "--lose-progress")

    assert (result["evictions"], pods[0]["ended"]) == (0, "3621")
    assert "(row 0) ran past their time limit" in notes[0]


def test_runs_in_processes_of_their_own_give_the_same_results(simulate, monkeypatch):
    arguments = (TWO_TEAMS, "--nodes", "1x8", "--policy", "default", "--policy", "fifo")
    here = simulate(*arguments)
    monkeypatch.setattr("streams.simulator.comparison._JOBS_WORTH_A_PROCESS", 0)
    monkeypatch.setattr("os.cpu_count", lambda: 2)

    assert simulate(*arguments) == here
