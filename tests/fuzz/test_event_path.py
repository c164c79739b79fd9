"""Seeded fuzzing of all that lies between a watch event and a row in ClickHouse."""

import os

import pytest

from streams.kube.kinds import KINDS, kind_of
from tests.fuzz.corpus import CLUSTERS
from tests.fuzz.session import Session, play

SEEDS = int(os.environ.get("SLOTSTREAM_TEST_FUZZ_SEEDS", "100"))
_SEEDS_PER_TEST = 500
_VIEWS = ("allocations", "node_capacity", "jobs", "scheduling_events", "queue_states", "gaps", "dead_letters")


def test_the_corpus_has_every_watched_kind_and_is_sound_until_it_is_spoilt():
    kinds = {kind_of(each["apiVersion"], each["kind"]) for cluster in CLUSTERS for each in cluster}
    assert kinds == set(KINDS.values())
    for cluster in CLUSTERS:
        session = Session(0)
        session.apply(cluster)
        assert session.dead_letters == []


@pytest.mark.parametrize("first", range(0, SEEDS, _SEEDS_PER_TEST))
@pytest.mark.parametrize("story", [Session.spoil_objects, Session.spoil_a_crowd, Session.spoil_frames])
def test_spoilt_input_is_refused_or_set_aside_and_the_rest_is_stored(story, first, warehouse):
    records, events, refusals = [], [], 0
    for seed in range(first, min(first + _SEEDS_PER_TEST, SEEDS)):
        try:
            session = play(story, seed)
        except Exception as error:
            error.add_note(f"To repeat it: play(Session.{story.__name__}, {seed})")
            raise
        records += session.records + session.dead_letters
        events += session.events
        refusals += session.refusals + len(session.dead_letters)
    assert refusals
    assert warehouse.store(records, events) == []
    rows = {view: warehouse.query(f"SELECT * FROM {view}") for view in _VIEWS}
    assert rows["allocations"]
