"""The scheduler against the exhaustive search. `python -m tests.judge --seed N -v` shows a failing seed."""

import pytest

from tests.judge.verdict import Tally, try_seed


def test_the_scheduler_agrees_with_an_exhaustive_search():
    tally = Tally(range(300))

    assert tally.passed, str(tally)
    assert tally.with_victims > tally.cases / 4


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(2977, id="a gang that can start with or without GPUs"),
        pytest.param(3878, id="only its own queue's pods would do"),
        pytest.param(4962, id="one job's pods wait in two requests"),
    ],
)
def test_rare_cases(seed):
    assert not try_seed(seed).faults
