"""The table of jobs finds what the events say, at any time, and a job's cost is that of the usage report."""

import random

import pytest
from msgspec.structs import replace

from benchmarks.job_history import END, fill_jobs
from streams.access.scope import ADMIN, Viewer
from streams.endpoints import accounting, jobs
from streams.endpoints.reader import Reader
from streams.errors import NotFoundError
from streams.messages.events import Finished, Started, Submitted, Updated
from streams.settings import Settings
from streams.settings.warehouse import RetentionSettings
from streams.timestamps import DAY, HOUR, format_time
from streams.warehouse.admin.clusters import DeleteCluster, RenameCluster
from streams.warehouse.admin.retention import apply_retention
from tests.support.warehouse import allocation, at, job_event, mark, store_billing

START = at("2026-03-02")


def ask(warehouse, endpoint, viewer=ADMIN, **parameters):
    return endpoint.compute(Reader(warehouse, Settings(), viewer), endpoint.question.parameters(**parameters))


def names(page):
    return [job.job for job in page.jobs]


def test_a_search_at_any_time_finds_what_the_events_had_said_by_then(warehouse):
    pick, events = random.Random(1), []
    for number in range(30):
        times = sorted(pick.sample(range(number, 3000, 30), 4))
        kinds = [Submitted, Updated, Started, Finished][: pick.choice([1, 3, 4, 4])]
        for kind, minute in zip(kinds, times, strict=False):
            moved = {"queue": pick.choice("ab"), "user": pick.choice(["alice", "bob"])}
            events.append(job_event(kind, f"job-{number}", START + minute * 60_000, **moved))
    late = pick.sample(events * 2, 2 * len(events))
    for first in range(0, len(late), 50):
        warehouse.store([mark(START + 3 * DAY)], late[first : first + 50])

    for hour, queue, user in (10, "a", None), (25, None, "bob"), (40, "b", "alice"), (None, "a", None):
        now = hour and format_time(START + hour * HOUR)
        last = {each.subject[3:]: each for each in events if not now or each.time <= now}
        found = {
            name: each
            for name, each in last.items()
            if queue in (None, each.data.queue) and user in (None, each.data.user)
        }
        ended = [name for name, each in found.items() if isinstance(each, Finished)]
        ended.sort(key=lambda name: found[name].time, reverse=True)
        pages = [
            ask(warehouse, jobs.search, at=now, queue=queue, user=user, offset=offset, limit=7)
            for offset in range(0, len(found) + 8, 7)
        ]
        listed = [name for page in pages for name in names(page)]
        assert {page.total for page in pages} == {len(found)}
        assert sorted(listed) == sorted(found) != []
        assert listed[len(found) - len(ended) :] == ended


def test_costs_filters_and_scopes_on_a_year_of_jobs(warehouse):
    fill_jobs(warehouse, past=100, current=20)
    assert {job.cost for job in ask(warehouse, jobs.search).jobs} == {None}
    prices = [
        {"gpuHour": 2, "cpuHour": 0.1},
        {"gpuHour": 3, "from": "2025-12-31"},
        {"gpuHour": 9, "pool": "pool-1"},
    ]
    store_billing(
        warehouse, {"prices": prices, "teams": [{"name": "first", "namespaces": ["team-1", "team-2"]}]}
    )

    for viewer, now in (ADMIN, None), (ADMIN, format_time(END - 2 * DAY)), (Viewer("team", "first"), None):
        page = ask(warehouse, jobs.search, viewer, at=now, limit=1000)
        usage = ask(warehouse, accounting.usage, viewer, by=["job"], end=now)
        costs = {f"{job.namespace}/{job.job}": job.cost for job in page.jobs if job.cost is not None}
        assert costs == pytest.approx({row["key"]: row["cost"] for row in usage.rows})
        assert 0 < page.total == len(page.jobs)
    assert {job.namespace for job in page.jobs} == {"team-1", "team-2"}

    def total(**filters):
        return ask(warehouse, jobs.search, limit=0, **filters).total

    assert [total(state=state) for state in (None, "running", "waiting", "finished")] == [120, 15, 5, 100]
    assert [total(kind="PyTorchJob"), total(q="/JOB-11"), total(q="%"), total(cluster="other")] == [
        40,
        11,
        0,
        0,
    ]


def test_one_run_is_explained_by_its_uid_until_its_events_are_removed(warehouse):
    runs = [
        replace(event, subject="ml/train", id=f"test/{event.id}")
        for event in (job_event(Finished, "first", START), job_event(Submitted, "second", START + DAY))
    ]
    warehouse.store([allocation("a", START - HOUR, START, job_uid="first"), mark(START + 9 * DAY)], runs)
    warehouse.change(RenameCluster("test", "prod"))
    latest, first = (ask(warehouse, jobs.explain, job="ml/train", uid=uid).job for uid in (None, "first"))
    assert (latest.job_uid, first.job_uid, first.cluster, first.gpu_hours) == ("second", "first", "prod", 1)
    assert ask(warehouse, jobs.search).total == 2

    apply_retention(warehouse, RetentionSettings(events="7d"))
    with pytest.raises(NotFoundError, match="no run 'first'"):
        ask(warehouse, jobs.explain, job="ml/train", uid="first")
    assert ask(warehouse, jobs.search).total == 1
    warehouse.change(DeleteCluster("prod"))
    assert ask(warehouse, jobs.search).total == 0


def test_a_job_that_is_replayed_under_another_user_is_found_under_the_one_who_is_billed(warehouse):
    first = job_event(Started, "train", START, user="alice")
    for event in first, replace(first, data=replace(first.data, user="bob")):
        warehouse.store([mark(START + DAY)], [event])

    assert [names(ask(warehouse, jobs.search, user=user)) for user in ("alice", "bob")] == [[], ["train"]]
