"""A viewer's figures against the administrator's report filtered to them, as members move between teams."""

import json
import random

import pytest

from streams.access.scope import ADMIN, Viewer
from streams.endpoints import accounting, determined, jobs, nodes
from streams.endpoints.reader import Reader
from streams.messages.events import Started, Submitted, Updated
from streams.settings import Settings
from streams.timestamps import DAY, HOUR
from streams.warehouse.queries.gpu_samples import GpuSample, store_samples
from tests.support.builders import node, pod
from tests.support.job_history import Job, queue_state
from tests.support.scenario import Scenario
from tests.support.warehouse import allocation, at, job_event, mark, node_change, store_billing

START = at("2026-03-01")
NAMESPACES, USERS = ["ml", "web", "lab"], ["alice", "bob", "carol"]


def ask(warehouse, viewer, endpoint, **params):
    return endpoint.compute(Reader(warehouse, Settings(), viewer), endpoint.question.parameters(**params))


def store_a_random_week(warehouse, chance):
    teams = [
        {
            "name": chance.choice("ab"),
            "from": f"2026-03-0{day}",
            "to": f"2026-03-0{day + chance.randint(0, 2)}",
            "namespaces": chance.sample(NAMESPACES, chance.randint(0, 1)),
            "users": chance.sample(USERS, chance.randint(1, 2)),
        }
        for day in range(1, 7)
    ]
    store_billing(warehouse, {"timezone": "Asia/Kolkata", "prices": [{"gpuHour": 3}], "teams": teams})
    records, events, samples = [node_change("n1", START, 64), mark(START + 8 * DAY, live=True)], [], []
    for number in range(30):
        name, start, user = f"p{number}", START + chance.randint(1, 120) * HOUR, chance.choice(USERS)
        end = chance.choice([None, start + chance.randint(1, 70) * HOUR])
        records.append(allocation(name, start, end, 2, user=user, namespace=chance.choice(NAMESPACES)))
        events.append(job_event(Started, name, start, submitted=start - 20 * HOUR, user=user))
        samples.append(GpuSample("test", start + DAY, name, 0, start, 0.5, 0))
    warehouse.store(records, events)
    store_samples(warehouse, samples)


def test_a_viewers_figures_are_those_of_the_whole_report_filtered_to_them(warehouse):
    store_a_random_week(warehouse, random.Random(0))
    week = {"start": "2026-03-01", "end": "2026-03-09", "period": "daily", "by": ["team,user,namespace"]}

    def figures(viewer, endpoint, **more):
        rows = ask(warehouse, viewer, endpoint, **week, **more).rows
        return {(row["period"], row["key"], name): value for row in rows for name, value in row.items()}

    for viewer in Viewer("team", "a"), Viewer("team", "b"), Viewer("user", "bob"):
        same = {"filter": [f"{viewer.role}={viewer.name}"]}
        for endpoint, more in (accounting.waits, {}), (accounting.usage, {"share_idle": True}):
            own = figures(viewer, endpoint, **more)
            assert own and own == pytest.approx(figures(ADMIN, endpoint, **more, **same))
        window = {"timestamp_after": "2026-02-01T00:00:00Z", "timestamp_before": "2026-04-01T00:00:00Z"}
        entries = json.loads("".join(ask(warehouse, viewer, determined.raw_json, **window)))
        hours = sum(each["seconds"] * each["slots"] for each in entries["resourceEntries"]) / 3600
        assert hours == pytest.approx(ask(warehouse, ADMIN, accounting.usage, **same).total["gpuHours"])


def test_both_teams_see_a_job_that_spans_a_move_and_no_other_of_each_others(warehouse):
    old = {"name": "old", "namespaces": ["ml"], "to": "2026-03-01"}
    store_billing(warehouse, {"teams": [old, {"name": "new", "namespaces": ["ml"], "from": "2026-03-02"}]})
    before, across = Job("before"), Job("across")
    warehouse.store(
        [
            node_change("n1", START),
            before.pod("09:00", "10:00"),
            across.pod("12:00"),
            mark("2026-03-02T06:00"),
        ],
        [
            before.submitted(),
            before.finished("10:00"),
            across.submitted(),
            job_event(Submitted, "after", "2026-03-02T01:00"),
        ],
    )

    def seen(team):
        viewer = Viewer("team", team)
        [holder] = ask(warehouse, viewer, nodes.records).pods
        return holder.pod, {job.job: job.state for job in ask(warehouse, viewer, jobs.jobs, finished=9)}

    assert seen("old") == ("(other)", {"before": "finished", "across": "running"})
    assert seen("new") == ("across-0", {"across": "running", "after": "waiting"})
    for viewer, teams in (Viewer("team", "old"), ["old"]), (Viewer("user", "alice"), ["new", "old"]):
        assert ask(warehouse, viewer, accounting.values, key="team") == teams


def test_a_job_that_changes_hands_does_not_show_its_earlier_users_queue(warehouse):
    events = [
        job_event(Started, "moved", START, user="bob", queue="theirs"),
        job_event(Started, "other", START, user="alice", queue="ours"),
        job_event(Updated, "moved", START + HOUR, user="alice", queue="ours"),
    ]
    warehouse.store([queue_state(name, "09:00") for name in ("ours", "theirs")], events)
    assert [each.queue for each in ask(warehouse, Viewer("user", "alice"), jobs.queues)] == ["ours"]


def test_naming_a_queue_that_refuses_the_job_does_not_show_it(warehouse):
    refused, waiting = Job("refused", queue="theirs"), Job("waiting", queue="ours")
    states = [
        queue_state(name, "09:00", parent=parent)
        for name, parent in (("top", ""), ("ours", "top"), ("theirs", "top"))
    ]
    events = [refused.waiting("09:00", "QueueNotAllowed"), waiting.waiting("09:00")]
    warehouse.store(states, [refused.submitted(), waiting.submitted(), *events])
    assert [each.queue for each in ask(warehouse, Viewer("user", "alice"), jobs.queues)] == ["top", "ours"]
    assert ask(warehouse, Viewer("user", "nobody"), jobs.queues) == []


def test_a_job_that_is_stopped_before_its_queue_is_asked_does_not_show_it(warehouse):
    cluster = Scenario(
        node("n"), queues=[{"name": "theirs"}], namespaces={"*": {"allowedQueues": ["default"]}}
    )
    member = {"scheduling.k8s.io/group-name": "missing"}
    outcome = cluster.apply(pod("p", queue="theirs", labels={"slotstream/user": "alice"}, annotations=member))
    assert list(outcome.waiting.values()) == ["PodGroupNotFound"]
    warehouse.store([queue_state("theirs", "09:00")], cluster.events)

    assert [job.queue for job in ask(warehouse, Viewer("user", "alice"), jobs.jobs)] == ["theirs"]
    assert ask(warehouse, Viewer("user", "alice"), jobs.queues) == []
