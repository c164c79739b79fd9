import pytest

from streams.kube import task_from_pod, update_node
from streams.model import (
    FitError,
    FitErrors,
    JobInfo,
    NamespaceCollection,
    NodeInfo,
    NodePhase,
    PodGroup,
    Quota,
    TaskStatus,
    allocated_status,
    job_terminated,
    merge_errors,
)
from tests.support.builders import GPU, bound, node, pod, terminating


def task(name, gpus, status):
    made = task_from_pod(pod(name, gpus))
    made.status = status
    return made


@pytest.mark.parametrize(
    ("manifest", "status"),
    [
        (pod("p"), TaskStatus.PENDING),
        (bound(pod("p"), "n", phase="Pending"), TaskStatus.BOUND),
        (bound(pod("p"), "n"), TaskStatus.RUNNING),
        (terminating(pod("p"), "09:00"), TaskStatus.RELEASING),
        (terminating(bound(pod("p"), "n", phase="Succeeded"), "09:00"), TaskStatus.SUCCEEDED),
        (bound(pod("p"), "n", phase="Failed"), TaskStatus.FAILED),
        (bound(pod("p"), "n", phase="Unknown"), TaskStatus.UNKNOWN),
    ],
)
def test_a_pod_maps_to_its_status(manifest, status):
    assert task_from_pod(manifest).status is status


def test_the_statuses_keep_volcanos_numbers():
    assert [int(status) for status in TaskStatus] == [2**power for power in range(10)]
    assert [str(each) for each in TaskStatus if allocated_status(each)] == [
        "Allocated",
        "Binding",
        "Bound",
        "Running",
    ]


def test_a_node_counts_each_status_in_its_own_way():
    info = update_node(NodeInfo("n"), node("n"))
    tasks = [
        task("a", 4, TaskStatus.RUNNING),
        task("b", 2, TaskStatus.RELEASING),
        task("c", 3, TaskStatus.PIPELINED),
    ]
    for each in tasks * 2:
        info.add_task(each)

    for each in (info, info.clone()):
        parts = (each.idle, each.used, each.releasing, each.pipelined, each.future_idle)
        assert [part.get(GPU) for part in parts] == [2000, 6000, 2000, 3000, 1000]
    assert [each["metadata"]["name"] for each in info.pods()] == ["a", "b", "c"]


def test_a_node_gives_back_what_a_task_was_added_with():
    info, changing = update_node(NodeInfo("n"), node("n")), task("a", 4, TaskStatus.RELEASING)
    info.add_task(changing)
    changing.status = TaskStatus.RUNNING

    info.remove_task(changing)
    info.remove_task(changing)

    assert info.used.is_empty() and info.releasing.is_empty()


def test_updating_a_task_moves_what_it_holds():
    info, held = update_node(NodeInfo("a"), node("a")), task("p", 2, TaskStatus.RUNNING)
    info.add_task(held)
    held.status = TaskStatus.RELEASING
    info.update_task(held)
    assert (info.used, info.releasing, len(info.tasks)) == (held.resreq, held.resreq, 1)


def test_node_states():
    info = NodeInfo("n")
    assert (info.ready, info.state.reason) == (False, "UnInitialized")
    assert update_node(info, node("n", ready=False)).state.reason == "NotReady"
    assert update_node(info, node("n")).state.phase is NodePhase.READY


def test_a_job_counts_its_tasks_once_however_often_they_are_added():
    job = JobInfo("j")
    job.set_pod_group(PodGroup("train", "ml", min_member=4, queue="vision"))
    statuses = ("RUNNING", "SUCCEEDED", "PIPELINED", "PENDING", "FAILED", "RELEASING")
    tasks = [task(name, 1, TaskStatus[name]) for name in statuses]
    for each in tasks * 2:
        job.add_task_info(each)

    assert (job.ready_task_num(), job.waiting_task_num(), job.valid_task_num()) == (2, 1, 4)
    assert (job.allocated.get(GPU), job.total_request.get(GPU)) == (1000, 6000)
    assert not job.ready() and not job.pipelined()
    copy = job.clone()
    job.update_task_status(tasks[3], TaskStatus.ALLOCATED)
    assert job.pipelined() and not job.ready() and not copy.pipelined()
    assert TaskStatus.PENDING not in job.task_status_index

    for each in tasks:
        job.delete_task_info(each)
    assert job.total_request.is_empty() and not job_terminated(job)
    job.unset_pod_group()
    assert job_terminated(job)


def test_messages_read_as_volcanos():
    job, errors = JobInfo("j", min_available=4), FitErrors()
    waiting = [task(f"w-{index}", 1, TaskStatus.PENDING) for index in range(3)]
    for each in (task("r", 1, TaskStatus.RUNNING), *waiting):
        job.add_task_info(each)
    error = FitError(waiting[0], "n1", "reason a", "reason b")

    assert job.fit_error() == "pod group is not ready, 1 Running, 3 Pending, 4 minAvailable."
    assert str(error) == "task ml/w-0 on node n1 fit failed: reason a, reason b"
    assert str(errors) == "0/0 nodes are available"
    for index in range(12):
        errors.set_node_error(f"n{index}", error)
        errors.set_node_error(f"n{index}", ValueError("full" if index < 10 else "cordoned"))
    assert str(errors) == "0/12 nodes are available: 10 full, 2 cordoned."
    errors.set_error("all nodes are unavailable")
    assert str(errors) == "all nodes are unavailable: 10 full, 2 cordoned."
    assert str(merge_errors(ValueError("a"), None, ValueError("b"))) == "errors:  1: a, 2: b"
    assert merge_errors(None) is None


def test_a_namespace_weighs_as_much_as_its_heaviest_quota():
    collection = NamespaceCollection("ml")
    light, heavy, zero = (Quota(str(n), {"volcano.sh/namespace.weight": n}, {}) for n in (2500, 7000, 0))
    weights = []
    for change, quota in (("update", zero), ("update", light), ("update", heavy), ("delete", heavy)):
        getattr(collection, change)(quota)
        weights.append(collection.snapshot().weight)

    assert weights == [1, 3, 7, 3]
