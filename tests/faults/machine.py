"""Virtual time, seeded faults, and processes that can be paused and killed."""

import asyncio
import random
import selectors
import time
import uuid
from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest import mock

from streams.pipeline import gc_tuning


class _Skipping(selectors.SelectSelector):
    now = 1000.0

    def select(self, timeout=None):
        assert timeout is not None, "everything waits for ever"
        # Even a busy loop takes time, or one that waits for a deadline would never see it pass.
        self.now += timeout + 1e-6
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    """Jumps to its next timer, and does a thread's work on the spot."""

    def __init__(self):
        self._clock = _Skipping()
        super().__init__(self._clock)

    def time(self):
        return self._clock.now

    def run_in_executor(self, executor, function, *arguments):
        done = self.create_future()
        done.set_result(function(*arguments))
        return done


@contextmanager
def virtual_time(seed, start):
    """Yield a runner in which clocks, UUIDs and jitter follow from the seed. `start` is in milliseconds."""
    names, before = random.Random(seed), random.getstate()
    with ExitStack() as held:
        runner = asyncio.Runner(loop_factory=VirtualLoop)
        clock = runner.get_loop().time
        began = clock()
        for module, name, value in (
            (time, "monotonic", clock),
            (time, "monotonic_ns", lambda: int(clock() * 1e9)),
            (time, "time_ns", lambda: start * 10**6 + int((clock() - began) * 1e9)),
            (uuid, "uuid4", lambda: uuid.UUID(int=names.getrandbits(128))),
            (gc_tuning, "gc", mock.Mock()),
        ):
            held.enter_context(mock.patch.object(module, name, value))
        held.callback(random.setstate, before)
        random.seed(seed)
        yield held.enter_context(runner)


class Faults:
    """One seed chooses how often each fault happens, and when."""

    def __init__(self, chance):
        self.chance = chance
        self._rates = {}
        self.enabled = True
        self.count = Counter()

    def happens(self, name, most=0.1):
        if name not in self._rates:
            self._rates[name] = self.chance.choice((0, most / 3, most))
        hit = self.enabled and self.chance.random() < self._rates[name]
        self.count[name] += hit
        return hit


class Process:
    """Its transports call `step` on the way out and on the way back, which is where it is paused or dies."""

    def __init__(self, name, faults):
        self.name = name
        self.faults = faults
        self.alive = True
        self.paused_until = 0
        self.task = None

    async def step(self):
        await asyncio.sleep(self.faults.chance.choice((0.001, 0.004, 0.02)))
        while self.alive and time.monotonic() < self.paused_until:
            await asyncio.sleep(self.paused_until - time.monotonic())
        if not self.alive:
            raise asyncio.CancelledError

    def pause(self, least=1, most=20):
        self.paused_until = time.monotonic() + self.faults.chance.uniform(least, most)

    def stop(self):
        self.task.cancel()

    def kill(self):
        self.alive = False
        self.task.cancel()
