import json

import pytest

from streams.errors import InvalidInputError
from streams.messages.records import Shortfall
from tests.support.job_history import Job, on, queue_state, stamp
from tests.support.warehouse import mark


@pytest.fixture
def explain(cli, warehouse, data_folder):
    warehouse.store([mark(on("12:00"))])
    return lambda *arguments: " ".join(cli("explain", *arguments, "--data", data_folder).split())


def test_says_what_is_short_by_how_much_and_where(warehouse, explain):
    ahead, job = Job("ahead"), Job("train", "10:00", pods=1, min_members=2, gpus=8.0)
    fresh = job.waiter(
        nodes={"insufficient nvidia.com/gpu": 3, "cordoned": 1},
        usable_nodes=4,
        pods=2,
        gpus=16.0,
        shortfalls=[Shortfall("nvidia.com/gpu", 8, 2, nodes=3), Shortfall("memory", 2**36, 2**35, nodes=1)],
        expected_start=on("14:00"),
    )
    stale = job.waiting("10:00", shortfalls=[Shortfall("nvidia.com/gpu", 8, 7, nodes=1)])
    warehouse.store([queue_state("default", "11:00", [ahead.waiter(), fresh])], [job.submitted(), stale])

    text = explain("ml/train")
    assert "16 GPUs in 2 pods, of which 2 must start together" in text
    assert "nvidia.com/gpu, by 6 or more on 3 of the 4 nodes it could use" in text
    assert "memory, by 32 GiB or more on 1 of the 4 nodes" in text
    assert "In line: 2 of 2 in queue default" in text
    assert f"Expected start: {stamp('14:00')}" in text
    assert json.loads(explain("ml/train", "-o", "json"))["waiting"]["place"] == 2


def test_a_job_behind_the_recorded_line_is_explained_by_its_last_event(warehouse, explain):
    job = Job("train")
    wait = job.waiting("09:00", "QueueLimit", shortfalls=[Shortfall("gpus", 4, 1, limit="the queue default")])
    line = queue_state("default", "09:00", [Job("ahead").waiter()], waiting_jobs=500)
    warehouse.store([line], [job.submitted(), wait])

    text = explain("ml/train")
    assert "gpus, by 3: it needs 4, and the queue default has 1 left" in text
    assert "one of 500 in queue default" in text
    assert "Expected start: unknown" in text


def test_the_current_run_is_preferred_and_an_old_reason_is_not_repeated(warehouse, explain):
    old, new = Job("train", "08:00"), Job("train", "10:00")
    warehouse.store([old.pod("08:00", "09:00")], [old.submitted(), old.finished("09:00", "failed")])
    assert f"failed at {stamp('09:00')}, after 4 GPU-hours" in explain("ml/train")

    warehouse.store([new.pod("11:00")], [new.submitted(), new.waiting("10:00"), new.started("11:00")])
    assert "running with 1 pod on n1; 4 GPU-hours so far" in explain("ml/train")
    assert "Reason" not in explain("ml/train")


def test_an_event_overtakes_the_line_that_was_recorded_before_it(warehouse, explain):
    job = Job("train")
    warehouse.store(
        [queue_state("default", "09:00", [job.waiter()])],
        [job.submitted(), job.waiting("10:00", "QueueClosed")],
    )
    assert "Reason: QueueClosed" in explain("ml/train")
    warehouse.store([], [job.placed("11:00")])
    assert "State: placed" in explain("ml/train")


def test_observe_mode_says_why_it_has_no_reason(warehouse, explain):
    job = Job("train")
    job.common["mode"] = "observe"
    warehouse.store([], [job.submitted()])
    assert "in observe mode another scheduler decides" in explain("ml/train")


@pytest.mark.parametrize(
    ("name", "cause"),
    [("train", "NAMESPACE/JOB"), ("ml/trian", "did you mean ml/train"), ("ml/train", "clusters other, test")],
)
def test_a_name_that_fits_no_single_job_is_refused(warehouse, explain, name, cause):
    warehouse.store([], [Job("train").submitted(), Job("train", cluster="other").submitted()])
    with pytest.raises(InvalidInputError, match=cause):
        explain(name)
