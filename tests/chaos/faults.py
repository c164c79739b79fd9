"""Each fault returns once it has taken effect and its cause is gone again."""

import asyncio
import os
import signal
from functools import partial

from tests.chaos.rig import LEASE_SECONDS, SESSION_SECONDS
from tests.support.servers.proxy import binding, expired_in_stream, hang_up, pod_watch


async def kill(role, rig, chance):
    await _kill(rig, await rig.at_work(role), chance.uniform(0, 3))


async def pause(role, rig, chance):
    await _pause(rig, await rig.at_work(role), chance.uniform(1, 8))


async def interrupt_a_gang(strike, rig, chance):
    """One pod of a gang is bound, and the connector is struck while the other bindings are on their way."""
    proxy, arrived, struck = rig.proxy, [], asyncio.Event()

    def of_one_gang(request):
        gang, _, index = request.path.rpartition("-")
        return binding(request) and (gang == arrived[0] if arrived else index == "1/binding")

    async def hold(request):
        arrived.append(request.path.rpartition("-")[0])
        if len(arrived) == 1:
            await proxy.upstream(request)
        await struck.wait()
        return await hang_up(request)

    proxy.fail(of_one_gang, hold, times=8)
    await _until(lambda: arrived)
    connector = await rig.at_work("connector")
    asyncio.get_running_loop().call_soon(struck.set)
    proxy.faults[:] = [fault for fault in proxy.faults if fault[1] is not hold]
    await strike(rig, connector, chance.uniform(1, 3))


async def interrupt_an_allocation(rig, chance):
    """A claim gets its devices, and the connector is killed before it hears so."""
    landed, struck = asyncio.Event(), asyncio.Event()

    def allocation(request):
        return (
            request.method == "PATCH"
            and "/resourceclaims/" in request.path
            and request.path.endswith("/status")
        )

    async def hold(request):
        await rig.proxy.upstream(request)
        landed.set()
        await struck.wait()
        return await hang_up(request)

    rig.proxy.fail(allocation, hold)
    await landed.wait()
    connector = await rig.at_work("connector")
    asyncio.get_running_loop().call_soon(struck.set)
    await _kill(rig, connector, chance.uniform(1, 3))


async def restart_kafka(rig, chance):
    rig.kafka.process.kill()
    await asyncio.sleep(chance.uniform(0, 3))
    rig.kafka.process.start()
    await asyncio.to_thread(rig.kafka.wait_until_ready)


async def restart_apiserver(rig, chance):
    """Pods go on ending meanwhile, and the new server has no history, so the watches really expire."""
    rig.apiserver.kill()
    await asyncio.sleep(chance.uniform(0, 3))
    rig.apiserver.start()
    # A connector writes its Lease only after it has read it.
    await _serve(rig, lambda request: request.method == "PUT", rig.proxy.forward)


async def expire_the_watch(rig, _chance):
    await _serve(rig, pod_watch, expired_in_stream)


async def lose_the_answers_to_bindings(rig, chance):
    async def land_unanswered(request):
        await rig.proxy.upstream(request)
        return await hang_up(request)

    await _serve(rig, binding, land_unanswered, chance.randint(1, 6))


async def refuse_writes(rig, chance):
    server, before = rig.clickhouse, rig.clickhouse.refusals
    server.read_only = True
    await _until(lambda: server.refusals > before)
    await asyncio.sleep(chance.uniform(1, 5))
    server.read_only = False


async def _kill(rig, process, seconds):
    with rig.in_hand(process):
        process.kill()
        await asyncio.sleep(seconds)
        process.start()


async def _pause(rig, process, extra_seconds):
    with rig.in_hand(process):
        os.kill(process.pid, signal.SIGSTOP)
        await asyncio.sleep(max(SESSION_SECONDS, LEASE_SECONDS) + extra_seconds)
        os.kill(process.pid, signal.SIGCONT)


async def _until(probe):
    while not probe():
        await asyncio.sleep(0.02)


async def _serve(rig, matches, answer, times=1):
    rig.proxy.fail(matches, answer, times)
    await _until(lambda: (matches, answer) not in rig.proxy.faults)


FAULTS = {
    "worker: kill -9": partial(kill, "worker"),
    "worker: pause": partial(pause, "worker"),
    "connector: kill -9": partial(kill, "connector"),
    "connector: pause": partial(pause, "connector"),
    "connector: kill -9 in the middle of a gang": partial(interrupt_a_gang, _kill),
    "connector: pause in the middle of a gang": partial(interrupt_a_gang, _pause),
    "connector: kill -9 between a claim and its binding": interrupt_an_allocation,
    "connector: expired watch": expire_the_watch,
    "connector: lost answers to bindings": lose_the_answers_to_bindings,
    "sink: kill -9": partial(kill, "sink"),
    "sink: pause": partial(pause, "sink"),
    "Kafka: kill -9 and restart": restart_kafka,
    "kube-apiserver: kill -9 and restart": restart_apiserver,
    "ClickHouse: refuses writes": refuse_writes,
}
"""What comes before the colon is the target."""


def plan(count, chance):
    """Rounds of faults that strike together, at most one per target. All kinds come equally often."""
    names = []
    while len(names) < count:
        names += chance.sample(list(FAULTS), len(FAULTS))
    rounds = []
    for name in names[:count]:
        target = name.partition(":")[0]
        if rounds and chance.random() < 0.35 and not any(each.startswith(target) for each in rounds[-1]):
            rounds[-1].append(name)
        else:
            rounds.append([name])
    return rounds
