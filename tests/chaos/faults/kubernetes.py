"""Faults of the API server, and those that strike the connector between two of its requests."""

import asyncio

from tests.chaos.faults.processes import kill_for, until
from tests.support.servers.proxy import binding, expired_in_stream, hang_up, pod_watch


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
    await until(lambda: arrived)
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
    await kill_for(rig, connector, chance.uniform(1, 3))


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


async def _serve(rig, matches, answer, times=1):
    rig.proxy.fail(matches, answer, times)
    await until(lambda: (matches, answer) not in rig.proxy.faults)
