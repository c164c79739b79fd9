"""Stories with one fault each, on the simulation's virtual time."""

import asyncio
import time
from unittest import mock

import pytest
from msgspec.structs import replace

from streams.agents.worker import Worker
from streams.connector.barrier import BarrierWriter
from streams.engine import Engine
from streams.kafka.objects import ObjectsChangelog
from streams.kafka.transport import KafkaTransport
from streams.messages.events import Placed, decode_event
from streams.pipeline.live_settings import LiveSettings
from streams.settings.gpus import GpuSettings
from tests.faults import simulation
from tests.faults.api_server import ApiClient
from tests.faults.broker import Client, Group
from tests.faults.machine import Process
from tests.faults.simulation import SETTINGS, simulate
from tests.fuzz.corpus import CLUSTERS
from tests.fuzz.session import Session
from tests.support.builders import pod


async def start(run, workers):
    run.faults.enabled, run.wanted_workers = False, workers
    await pass_time(run, 10)


async def pass_time(run, seconds):
    for _ in range(seconds):
        await run.tick()


async def seconds_to_bind(run, name):
    began = time.monotonic()
    run.world.show(pod(name, 0, cpu=1, uid=name))
    async with asyncio.timeout(60):
        while name not in run.world.held:
            await asyncio.sleep(0.01)
    return time.monotonic() - began


@pytest.mark.parametrize(("strike", "limit"), [(Process.kill, 7.5), (Process.stop, 1.5)])
def test_a_standby_takes_over_with_no_list_and_builds_no_engine(strike, limit):
    async def story(run):
        await start(run, 2)
        before = run.pod_lists
        strike(run.owner())
        await asyncio.sleep(0.3)
        with mock.patch.object(Engine, "__init__", side_effect=AssertionError):
            assert await seconds_to_bind(run, "next") < limit
        assert run.pod_lists == before

    simulate(0, story)


def test_the_owner_goes_on_while_the_group_waits_for_a_dead_standby():
    async def story(run):
        await start(run, 2)
        owner = run.owner()
        next(each for each in run.workers if each is not owner).kill()
        for second in range(12):
            await run.tick()
            assert await seconds_to_bind(run, f"p{second}") < 0.5
        assert (run.owner(), run.pod_lists, run.faults.count["cold takeover"]) == (owner, 1, 1)

    simulate(0, story)


@pytest.mark.parametrize("has_barrier", [True, False])
def test_the_barrier_keeps_a_successor_off_room_that_the_watch_still_shows_free(has_barrier, monkeypatch):
    watch, flows = ApiClient._watch, asyncio.Event()
    refusals = ["a binding is refused"]

    async def lagging_watch(*arguments):
        async for line in watch(*arguments):
            await flows.wait()
            yield line

    def refuse_first_binding_and_lag(name, _most=0):
        if name in refusals:
            refusals.clear()
            flows.clear()
            return True
        return False

    monkeypatch.setattr(ApiClient, "_watch", lagging_watch)
    if not has_barrier:
        monkeypatch.setattr(BarrierWriter, "barrier", mock.AsyncMock(return_value=True))

    async def story(run):
        flows.set()
        await start(run, 2)
        run.faults.happens = refuse_first_binding_and_lag
        # The first in line backs off, so the second gets the node, and a successor would choose otherwise.
        for name in "first", "second":
            run.world.show(pod(name, 8, nodeSelector={"kubernetes.io/hostname": "n0"}, uid=name))
        async with asyncio.timeout(5):
            while "second" not in run.world.held:
                await asyncio.sleep(0.01)
        await pass_time(run, 4)
        run.owner().stop()
        await pass_time(run, 7)
        flows.set()
        await seconds_to_bind(run, "next")
        assert (bool(run.world.overfilled), run.pod_lists) == (not has_barrier, 1)

    simulate(0, story)


@pytest.mark.parametrize("has_fence", [True, False])
def test_the_fence_keeps_a_worker_that_wakes_up_deposed_from_deciding(has_fence, monkeypatch):
    if not has_fence:
        monkeypatch.setattr(ObjectsChangelog, "is_fenced_off", mock.AsyncMock(return_value=False))

    async def story(run):
        await start(run, 2)
        deposed = run.owner()
        deposed.pause(12, 12)
        await pass_time(run, 9)
        # It wakes up, but goes on fetching frames and never hears from the group again.
        monkeypatch.setattr(Group, "_join", lambda *_: asyncio.Event().wait())
        await pass_time(run, 5)
        woken = len(run.broker.history[run.topics.events])
        for number in range(10):
            await seconds_to_bind(run, f"p{number}")
            await run.tick()
        later = run.broker.history[run.topics.events][woken:]
        writers = {each.writer for each in later if isinstance(decode_event(each.value), Placed)}
        assert (deposed.name in writers) == (not has_fence)

    simulate(0, story)


def test_rows_that_a_deposed_worker_writes_are_void_even_if_its_successor_dies_at_once():
    async def story(run):
        await start(run, 1)
        run.world.show(pod("stays", 8, nodeSelector={"kubernetes.io/hostname": "n0"}, uid="stays"))
        await pass_time(run, 3)
        run.world.show(pod("goes", 0, nodeSelector={"nowhere": "true"}, uid="goes"))
        await pass_time(run, 3)
        stale = [each for each in run.broker.logs[run.topics.objects] if each.key == b"test/Pod/goes"][-1]
        run.world.delete("goes")
        for strike in Process.stop, Process.kill:
            strike(run.owner())
            if strike is Process.kill:
                late = [(stale.key, stale.value), (b"test/Pod/stays", None)]
                run.broker.append(stale.topic, late, stale.headers, stale.writer)
                run.world.show(pod("next", 8, nodeSelector={"kubernetes.io/hostname": "n0"}, uid="next"))
            await pass_time(run, 15)
        pods = {key for key in run.broker.table(run.topics.objects) if key.startswith("test/Pod/")}
        assert (pods, run.world.overfilled) == ({"test/Pod/stays", "test/Pod/next"}, [])

    simulate(0, story)


def test_a_standby_with_other_settings_does_not_follow_and_still_takes_over(monkeypatch):
    async def story(run):
        await start(run, 1)
        monkeypatch.setattr(simulation, "SETTINGS", replace(SETTINGS, gpus=GpuSettings(drivers=())))
        await start(run, 2)
        run.owner().stop()
        await asyncio.sleep(0.3)
        assert await seconds_to_bind(run, "next") < 2
        assert (run.faults.count["warm takeover"], run.faults.count["cold takeover"]) == (0, 2)

    simulate(0, story)


@pytest.mark.parametrize("strike", [Process.kill, Process.stop])
def test_a_standby_knows_a_new_policy_that_its_own_file_lacks_and_keeps_it(strike):
    async def story(run):
        await start(run, 2)
        owner, run.wanted_workers = run.owner(), 0
        [standby] = [run.files[each.name] for each in run.workers if each is not owner]
        closed = simulation.settings(queues=[{"name": "default", "closed": True}])
        run.files[owner.name].replace(closed)
        await pass_time(run, 4)
        strike(owner)
        run.world.show(pod("next", 0, cpu=1, uid="next"))
        await pass_time(run, 15)
        assert (
            "next" not in run.world.held and "is newer than this process's file" in standby.warnings["test"]
        )
        assert (run.faults.count["warm takeover"], run.faults.count["standby out of step"]) == (1, 0)

        standby.replace(simulation.settings())
        await pass_time(run, 3)
        assert "next" in run.world.held and (standby.warnings, run.pod_lists) == ({}, 1)
        assert [each.changes for each in run.policy_changes()[1:]] == [
            ["queues[default]: added", "queues[default].closed: set to true", 'gangTimeout: no longer "15s"'],
            ["queues[default]: removed", "queues[default].closed: no longer true"],
        ]

    simulate(0, story)


def test_a_worker_that_restarts_with_a_changed_file_decides_nothing_by_the_old_one():
    async def story(run):
        await start(run, 1)
        run.configured = simulation.settings(queues=[{"name": "default", "closed": True}])
        run.owner().kill()
        run.world.show(pod("next", 0, cpu=1, uid="next"))
        await pass_time(run, 20)
        assert "next" not in run.world.held and len(run.policy_changes()) == 2

    simulate(0, story)


def come_and_go(session, manifests):
    session.apply(manifests)
    for each in session.chance.sample(manifests, len(manifests)):
        session.advance(session.chance.choice((1, 10, 400)))
        session.delete(session.objects[each["metadata"]["uid"]])


@pytest.mark.parametrize("index", range(len(CLUSTERS)))
def test_a_standby_stays_in_step_through_every_kind_of_object(index):
    with mock.patch.object(Engine, "apply", autospec=True, side_effect=Engine.apply) as apply:
        come_and_go(Session(index), CLUSTERS[index])
    frames = [call.args[1] for call in apply.call_args_list]

    async def story(run):
        run.faults.enabled = False
        for name in "ab":
            run.workers.append(process := Process(name, run.faults))
            worker = Worker(Client(run.broker, process), LiveSettings(SETTINGS), Group(run.broker, process))
            process.task = asyncio.create_task(worker.run())
        transport = KafkaTransport(Client(run.broker, Process("connector", run.faults)), "test", "shadow")
        for frame in frames:
            await transport.send(frame)
            await asyncio.sleep(1.5)
        run.owner().stop()
        await asyncio.sleep(2)

    count = simulate(index, story).faults.count
    assert (count["warm takeover"], count["standby out of step"], count["standby looks up rows"]) == (1, 0, 0)
