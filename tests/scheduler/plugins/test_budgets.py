import msgspec
import pytest

from streams.messages.events import BudgetWarning
from streams.messages.frames import PastUse, UsageSnapshot
from streams.messages.records import QueueState
from streams.timestamps import DAY, HOUR
from tests.support.builders import at, bound, gang, node, pod, queue, stamp
from tests.support.scenario import Scenario


def budgeted(*manifests, budget=None, **scheduling):
    """The queue `a` may use 8 GPU-hours a day."""
    budget = {"queue": "a", "gpuHours": 8, "period": "daily", "whenSpent": "stop", **(budget or {})}
    return Scenario(node("n"), *manifests, budgets=[budget], **{"queues": [{"name": "a"}], **scheduling})


def warnings(outcome):
    return [(each.subject, each.data.gpu_hours, each.data.spent) for each in outcome.of(BudgetWarning)]


def test_each_threshold_is_announced_once_and_on_time():
    cluster = budgeted(bound(pod("train", 4, queue="a"), "n", "08:00"))

    assert cluster.engine.next_deadline == at("09:36")
    assert warnings(cluster.advance("09:35:59")) == []
    assert warnings(cluster.advance("09:36")) == [("ml/train", 6.4, False)]
    assert warnings(cluster.advance("09:59")) == []
    spent = cluster.advance("10:00")
    assert warnings(spent) == [("ml/train", 8, True)]
    assert (spent.victims, warnings(cluster.advance("11:00"))) == (set(), [])


def test_nothing_starts_on_a_spent_budget_until_the_next_period_in_its_zone():
    cluster = budgeted(bound(pod("train", 8, queue="a"), "n", "08:00"), budgetTimeZone="Europe/Berlin")
    cluster.apply(pod("next", queue="a"))
    cluster.advance("09:30")

    assert cluster.finish("train").bindings == {}
    wait = cluster.last_wait("next")
    assert (wait.reason, wait.message) == (
        "BudgetSpent",
        f"the queue a has spent its daily budget of 8 GPU-hours, which renews at {stamp('23:00')}",
    )
    assert set(cluster.start(pod("other"), pod("no-gpus", 0, cpu=1, queue="a")).bindings) == {
        "other",
        "no-gpus",
    }
    assert cluster.advance("22:59:59").bindings == {}
    assert cluster.advance("23:00").bindings == {"next": "n"}


@pytest.mark.parametrize("owner", [{}, {"queue": "", "user": "ml"}, {"user": "*"}])
def test_a_spent_budget_goes_last_whatever_its_priority_and_evicts_nobody(owner):
    cluster = budgeted(
        bound(pod("train", 8, queue="a"), "n", "08:00"),
        budget={"whenSpent": "last", **owner},
        queues=[{"name": "a", "priority": 9, "guarantee": {"gpus": 8}}],
    )
    cluster.apply(pod("spent", 8, queue="a"), time="08:30")
    cluster.apply(pod("other", 8, namespace="web"), time="10:00")

    freed = cluster.finish("train")
    assert (freed.bindings, freed.victims) == ({"other": "n"}, set())
    assert cluster.confirm(freed).victims == set()
    assert cluster.finish("other", time="11:00").bindings == {"spent": "n"}


def test_each_user_has_a_budget_of_their_own():
    held = bound(pod("train", 4, namespace="alice"), "n", "06:00")
    cluster = budgeted(held, budget={"queue": "", "user": "*"})

    outcome = cluster.apply(pod("alice", namespace="alice", queue="a"), pod("bob", namespace="bob"))

    assert (outcome.waiting, outcome.bindings) == ({"alice": "BudgetSpent"}, {"bob": "n"})


def test_a_parent_pays_for_a_child_from_when_it_has_it():
    cluster = budgeted(queue("child"), bound(pod("train", 4, queue="child"), "n", "08:00"))
    cluster.apply(queue("child", parent="a"), time="12:00")
    cluster.finish("train", time="13:00")
    cluster.advance("20:00")

    state = [each for each in cluster.records if isinstance(each, QueueState) and each.queue == "child"][-1]
    assert [(each["queue"], each["gpuHours"]) for each in state.history["budgets"]] == [("a", 4)]


def test_a_running_gang_may_replace_a_lost_member():
    members = gang("train", 2, 4, queue="a")
    cluster = budgeted([bound(each, "n", "06:00") for each in members])
    cluster.delete("train-1")

    replacement = gang("train", 3, 4, size=2, queue="a")[2]
    assert cluster.apply(replacement).bindings == {"train-2": "n"}


@pytest.mark.parametrize(("later", "starts"), [(HOUR, False), (DAY, True)])
def test_a_snapshot_counts_after_a_restart_but_only_in_its_own_period(later, starts):
    cluster = budgeted()
    cluster.send(UsageSnapshot(at("08:00"), [PastUse("a", "ml", 0, {"daily": 9 * HOUR})]))
    cluster.now += later
    cluster.restart()

    assert bool(cluster.apply(pod("next", queue="a")).bindings) == starts


def test_a_snapshot_counts_although_it_is_ahead_of_the_engines_clock():
    cluster = budgeted()
    cluster.send(UsageSnapshot(at("08:00") + DAY, [PastUse("a", "ml", 0, {"daily": 9 * HOUR})]))

    assert cluster.apply(pod("next", queue="a"), time=at("08:01") + DAY).waiting == {"next": "BudgetSpent"}


@pytest.mark.parametrize(
    ("scheduling", "cause"),
    [
        ({"budgets": [{"gpuHours": 1}]}, "needs a `queue`, a `user` or a `team`"),
        ({"budgets": [{"team": "x"}]}, "either `gpuHours` or `cost`"),
        ({"budgets": [{"team": "x", "cost": 1, "gpuHours": 1}]}, "either `gpuHours` or `cost`"),
        ({"budgets": [{"gpuHours": 1, "user": "x"}], "tiers": [["gang", "predicates"]]}, "no effect"),
        ({"budgetTimeZone": "Mars/Olympus"}, "not a time zone"),
    ],
)
def test_a_budget_that_cannot_work_is_refused(scheduling, cause):
    with pytest.raises(msgspec.ValidationError, match=cause):
        Scenario(**scheduling)
