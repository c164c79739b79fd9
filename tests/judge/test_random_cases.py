"""The scheduler against the exhaustive search. `python -m tests.judge --seed N -v` shows a failing seed."""

from tests.judge.verdict import Tally


def test_the_scheduler_agrees_with_an_exhaustive_search():
    tally = Tally(range(300))

    assert tally.passed, str(tally)
    assert tally.with_victims > tally.cases / 4
