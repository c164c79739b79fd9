import csv
import json

import pytest

from tests.support.job_history import Job, on, pytorch, queue_state, stamp
from tests.support.warehouse import mark


@pytest.fixture
def top(cli, warehouse, data_folder):
    warehouse.store([mark(on("12:00"))])
    return lambda *arguments: cli("top", *arguments, "--data", data_folder)


@pytest.fixture
def jobs(top):
    return lambda *arguments: {job["job"]: job for job in json.loads(top("job", "-o", "json", *arguments))}


def test_running_jobs_come_first_and_waiting_ones_in_line(warehouse, jobs):
    run, first, second, done = Job("run"), Job("z-first", "11:30"), Job("a-second"), Job("done")
    events = [job.submitted() for job in (run, first, second, done)]
    events += [run.started("09:00"), done.started("09:00"), done.finished("10:00")]
    records = [
        run.pod("09:00", "10:00", gpus=2, index=1),
        run.pod("10:00"),
        done.pod("09:00", "10:00"),
        queue_state("default", "11:30", [first.waiter(), second.waiter()]),
    ]
    warehouse.store(records, events)
    warehouse.store(records, events)

    found = jobs()
    assert [(name, job["state"]) for name, job in found.items()] == [
        ("run", "running"),
        ("z-first", "waiting"),
        ("a-second", "waiting"),
    ]
    assert (found["run"]["gpuHours"], found["run"]["allocatedGpus"], found["run"]["boundPods"]) == (10, 4, 1)
    assert found["z-first"]["ageSeconds"] == 1800
    assert jobs("--finished", 1)["done"]["gpuHours"] == 4
    assert jobs("ml/done")["done"]["phase"] == "Succeeded"
    assert list(jobs("--state", "running")) == ["run"]


def test_a_past_time_shows_what_was_true_then(warehouse, jobs):
    job = Job("train")
    events = [job.submitted(), job.waiting("09:00"), job.placed("09:30"), job.started("10:00")]
    warehouse.store([job.pod("10:00", "11:00")], [*events, job.finished("11:00")])

    assert jobs("--at", stamp("08:00")) == {}
    assert jobs("--at", stamp("09:10"))["train"]["waiting"]["reason"] == "InsufficientResources"
    assert jobs("--at", stamp("09:40"))["train"]["state"] == "placed"
    then = jobs("--at", stamp("10:30"))["train"]
    assert (then["state"], then["gpuHours"], then["waiting"]) == ("running", 2, None)
    assert jobs() == {}


def test_a_preempted_job_waits_again(warehouse, jobs):
    job = Job("train")
    events = [job.submitted(), job.started("09:00"), job.preempted("10:00"), job.waiting("10:01")]
    warehouse.store([job.pod("09:00", "10:00")], events)
    found = jobs()["train"]
    assert (found["state"], found["preemptions"], found["gpuHours"]) == ("waiting", 1, 4)


def test_a_finished_training_job_that_still_holds_gpus_is_flagged(warehouse, top, jobs):
    stuck, busy = (Job(name, pods=3, gpus=12.0, training=pytorch("Running")) for name in ("stuck", "busy"))
    events = [stuck.submitted(), busy.submitted(), stuck.updated("11:00", training=pytorch("Succeeded"))]
    warehouse.store([stuck.pod("09:00", "11:00"), stuck.pod("09:00", index=1), busy.pod("09:00")], events)

    assert {name: job["holdsGpusAfterFinishing"] for name, job in jobs().items()} == {
        "stuck": True,
        "busy": False,
    }
    line = next(line for line in top("job").splitlines() if "stuck" in line)
    assert " ".join(line.split()) == (
        "ml stuck PyTorchJob Master:1,Worker:2 alice default Succeeded 1/3 4/12 20.00 3h0m"
        " finished but still holds GPUs"
    )


def test_a_training_job_keeps_its_roles_and_gets_its_last_phase_after_its_end(warehouse, jobs):
    late, deleted = (Job(name, training=pytorch("Running")) for name in ("late", "deleted"))
    events = [late.submitted(), deleted.submitted(), late.finished("10:00", "deleted")]
    events += [late.updated("10:01", training=pytorch("Succeeded")), deleted.updated("10:00", training=None)]
    warehouse.store([], [*events, deleted.finished("10:00", "deleted")])

    found = {name: (job["kind"], job["state"], job["phase"]) for name, job in jobs("--finished", 5).items()}
    assert found == {
        "late": ("PyTorchJob", "finished", "Succeeded"),
        "deleted": ("PyTorchJob", "finished", "Deleted"),
    }


def test_filters_follow_a_job_that_moved_and_clusters_stay_apart(warehouse, jobs, top):
    moved, namesake = Job("train", queue="old"), Job("train", cluster="other", user="bob")
    events = [moved.submitted(), namesake.submitted()]
    moved.common["queue"] = "new"
    warehouse.store([namesake.pod("09:00", "10:00")], [*events, moved.updated("10:00")])

    assert jobs("--queue", "old") == {}
    assert jobs("--queue", "new")["train"]["gpuHours"] == 0
    assert jobs("--user", "bob")["train"]["gpuHours"] == 4
    assert jobs("--cluster", "other")["train"]["user"] == "bob"
    assert top("job").startswith("CLUSTER")


def test_names_stay_text(warehouse, top, jobs):
    user = "=1+1'); --\x1b[2J\\"
    warehouse.store([], [Job("train", user=user).submitted()])
    assert jobs("--user", user)["train"]["user"] == user
    assert "\x1b" not in top("job")
    assert next(csv.DictReader(top("job", "-o", "csv").splitlines()))["user"] == f"'{user}"


def test_queues_form_a_tree_and_show_their_last_state(warehouse, top):
    limits = {"gpus": 16, "memory": 2**36}
    warehouse.store(
        [
            queue_state("research", "09:00", capability=limits, deserved={"gpus": 10.5}),
            queue_state("a-vision", "09:00", parent="research", allocated={"gpus": 2}),
            queue_state("a-vision", "10:00", parent="research", allocated={"gpus": 8}, running_jobs=2),
            queue_state("batch", "09:00", open=False),
            queue_state("gone", "09:00"),
            queue_state("gone", "10:00", present=False),
        ]
    )
    assert [" ".join(line.split()) for line in top("queue").splitlines()[1:]] == [
        "batch Closed 1 0 0 0 0 - - - -",
        "research Open 1 0 0 0 0 10.5 - 16 - memory=64 GiB",
        "a-vision Open 1 2 0 8 0 - - - -",
    ]
    earlier = json.loads(top("queue", "a-vision", "gone", "--at", stamp("09:30"), "-o", "json"))
    assert [(each["queue"], each["allocated"]) for each in earlier] == [
        ("gone", {}),
        ("a-vision", {"gpus": 2}),
    ]


def test_queues_that_name_each_other_as_parents_are_listed(warehouse, top):
    warehouse.store([queue_state("a", "09:00", parent="b"), queue_state("b", "09:00", parent="a")])
    assert {row["queue"] for row in csv.DictReader(top("queue", "-o", "csv").splitlines())} == {"a", "b"}
