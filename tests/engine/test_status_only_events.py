"""The fast path for an event that changes only a bound pod's status must match the full one."""

import pytest

from benchmarks import worker_load as load
from streams.engine import Engine
from streams.engine.dispatcher import Dispatcher
from streams.engine.handlers.pods import PodHandler
from streams.messages.frames import Synced
from streams.settings import Settings


def everything_published(mode):
    engine, published = Engine(load.CLUSTER, Settings(), mode), []
    events = [*load.nodes(50), *load.running_pods(400, 50), Synced(), *load.lifecycles(600, 400, 50)]
    for frame in load.Framing().frames(events):
        published += [engine.apply(frame), engine.schedule(), engine.checkpoint()]
    return published


@pytest.mark.parametrize("mode", ["observe", "shadow"])
def test_starting_and_ending_give_the_same_outputs_either_way(monkeypatch, mode):
    apply_status_only, taken = PodHandler.apply_status_only, []

    def counted(*arguments):
        taken.append(apply_status_only(*arguments))
        return taken[-1]

    monkeypatch.setattr(PodHandler, "apply_status_only", counted)
    short = everything_published(mode)
    assert sum(taken) > 900
    monkeypatch.setattr(Dispatcher, "_guess_pod", lambda *_: None)
    assert everything_published(mode) == short
