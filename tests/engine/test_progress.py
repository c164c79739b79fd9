"""The short way through an event that changes only a bound pod's status must match the long way."""

import pytest

from benchmarks import worker_load as load
from streams.engine import Engine
from streams.engine.pods import Pods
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
    progress, taken = Pods._progress, []
    monkeypatch.setattr(Pods, "_progress", lambda *arguments: taken.append(progress(*arguments)))
    short = everything_published(mode)
    assert len(taken) > 900
    monkeypatch.setattr(Pods, "_only_progresses", lambda *_: False)
    assert everything_published(mode) == short
