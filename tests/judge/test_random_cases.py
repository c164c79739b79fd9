"""The scheduler against the exhaustive search. `python -m tests.judge --seed N -v` shows a failing seed."""

import pytest

from tests.judge import moves
from tests.judge.driver import Driver
from tests.judge.generator import generate
from tests.judge.verdict import ROUNDS, Tally, try_seed


def test_the_scheduler_agrees_with_an_exhaustive_search():
    tally = Tally(range(300))

    assert tally.passed, str(tally)
    assert tally.with_victims > tally.cases / 4


def test_every_move_helps_and_none_loops():
    tally = moves.Tally(range(200))

    assert tally.passed, str(tally)
    assert tally.with_moves > 15
    assert len(tally.missed) <= tally.possible / 10


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(2977, id="a gang that can start with or without GPUs"),
        pytest.param(3878, id="only its own queue's pods would do"),
        pytest.param(4962, id="one job's pods wait in two requests"),
        pytest.param(4984, id="two claimants take each other's nomination"),
        pytest.param(5280, id="a guarantee of one model is no share of another"),
        pytest.param(9275, id="a loop through priority, guarantee and share"),
        pytest.param(14734, id="a sibling's guarantee of any type crowds out one of a type"),
        pytest.param(19735, id="smaller members spare two victims"),
    ],
)
def test_rare_cases(seed):
    assert not try_seed(seed).faults


def test_a_job_in_a_loop_claims_no_share_for_a_day_through_a_restart():
    case = generate(6076)
    driver = Driver(case.cluster)
    driver.claim(case.claimant)
    assert driver.settle(ROUNDS)
    scenario = driver.scenario

    assert "for a day it claims no share" in scenario.last_wait("j5-0").message
    assert not scenario.restart().victims
    assert not scenario.advance(23 * 3600).victims
    assert scenario.advance(3600).victims
