import pytest

from tests.support.builders import bound, finished, node, pod, stamp
from tests.support.scenario import Scenario

NAMES = [f"{'a' * 60}.example.com/{'b' * 50}-{index}" for index in range(2200)]
CRUMB = {"limits": {"cpu": "1m"}}


def many_resources(amount):
    return lambda made: made["spec"]["containers"][0]["resources"]["limits"].update(
        dict.fromkeys(NAMES, amount)
    )


def many_containers(field):
    def grow(made):
        made["spec"].setdefault(field, []).extend(
            {"name": f"{'c' * 58}{n}", "resources": CRUMB} for n in range(4000)
        )

    return grow


def many_statuses(made):
    ended = {"terminated": {"finishedAt": stamp("08:30")}}
    made["status"]["initContainerStatuses"] = [{"name": name, "state": ended} for name in NAMES]


GROWTHS = {
    "resources of amount 0": many_resources("0"),
    "resources": many_resources("1"),
    "containers": many_containers("containers"),
    "init containers": many_containers("initContainers"),
    "statuses": many_statuses,
    "labels": lambda made: made["metadata"]["labels"].update(dict.fromkeys(NAMES, "x")),
    "a reason": lambda made: made["status"].update(reason="x" * 300_000),
}


@pytest.mark.parametrize("growth", GROWTHS)
def test_a_bound_pod_of_any_size_is_billed_and_keeps_its_gpus(growth):
    def huge(change=lambda made: made):
        made = change(bound(pod("huge", 8, cpu="1500m", labels={"slotstream/user": "alice"}), "n", "08:00"))
        GROWTHS[growth](made)
        return made

    cluster = Scenario(node("n"), huge())
    assert cluster.apply(pod("next")).bindings == {}
    cluster.apply(huge(lambda made: finished(made, "09:00")), time="09:01")

    (record,) = cluster.allocations()
    assert (cluster.gpu_hours(), record.user, cluster.dead_letters) == (8, "alice", [])
    assert record.cpu_milli == (5500 if growth == "containers" else 1500)
