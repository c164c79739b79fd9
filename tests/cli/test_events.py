import asyncio
import json
import sys
from asyncio.subprocess import PIPE

import msgspec
import pytest

from streams.api import serve
from streams.errors import InvalidInputError
from streams.reports.events import EventFeed
from streams.settings import Settings
from streams.warehouse.queries.jobs import JobFilter
from tests.support.job_history import Job


def test_events_come_back_as_published_and_once(cli, warehouse, data_folder):
    job = Job("train")
    steps = (job.waiting, job.placed, job.started, job.preempted, job.finished)
    events = [job.submitted(), *(step("09:00") for step in steps)]
    warehouse.store([], events)
    warehouse.store([], [*events[:2], Job("other").submitted()])

    def show(*arguments):
        return cli("events", "ml/train", *arguments, "--data", data_folder)

    assert json.loads(show("-o", "json")) == json.loads(msgspec.json.encode(events))
    assert [line.split()[2] for line in show("--limit", 2).splitlines()[1:]] == ["preempted", "finished"]
    assert show("--type", "preempted").splitlines()[1].endswith("train-0 on n1 for ml/urgent: priority")
    with pytest.raises(InvalidInputError, match="not one of submitted"):
        show("--type", "placd")


def test_a_feed_gives_each_new_event_once_even_with_an_earlier_time(warehouse):
    old, late, elsewhere = Job("old", "10:00"), Job("late", "08:00"), Job("new", cluster="other")
    first = old.submitted()
    warehouse.store([], [first])
    feed = EventFeed(JobFilter())
    assert feed.last(warehouse, 0) == []

    news = [late.submitted(), elsewhere.submitted()]
    warehouse.store([], [first, *news])
    assert feed.new(warehouse) == news
    assert feed.new(warehouse) == []


async def test_follow_reads_through_the_folders_holder_and_outlives_its_restart(warehouse, data_folder):
    arguments = ("-m", "streams", "events", "--follow", "-o", "json", "--data", data_folder)
    follower = await asyncio.create_subprocess_exec(sys.executable, *arguments, stdout=PIPE, stderr=PIPE)
    try:
        async with serve(warehouse, Settings(), "0"):
            for name in ("first", "second"):
                warehouse.store([], [Job(name).submitted()])
                assert json.loads(await follower.stdout.readline())["subject"] == f"ml/{name}"
        warehouse.store([], [Job("meanwhile").submitted()])
        assert b"trying again" in await follower.stderr.readline()
        async with serve(warehouse, Settings(), "0"):
            assert json.loads(await follower.stdout.readline())["subject"] == "ml/meanwhile"
    finally:
        follower.terminate()
        await follower.wait()
