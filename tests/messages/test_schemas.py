from importlib.resources import files

import jsonschema
import pytest

from streams.messages import frames
from streams.messages.schemas import MESSAGES, schema_text
from tests.support.builders import bound, members, node, pod, pod_group, queue
from tests.support.scenario import Scenario
from tests.support.schemas import validate


@pytest.mark.parametrize("name", MESSAGES)
def test_the_shipped_schema_is_current(name):
    assert (files("streams") / "schemas" / f"{name}.schema.json").read_text() == schema_text(name), (
        "run: make schemas"
    )


def test_real_output_follows_the_schemas():
    cluster = Scenario(node("n"), queue("q"), bound(pod("low", 8, queue="q"), "n"))
    cluster.start(pod_group("g", 2, queue="q"), members("g", 2, 4, priority=9), time="08:10")
    cluster.confirm(cluster.delete("low"))
    cluster.finish("g-0", "g-1", time="09:00")
    cluster.apply(pod("bad", cpu="lots"), pod("large", 9))
    outputs = {
        "scheduling-event": cluster.events,
        "ledger-record": cluster.records,
        "control": cluster.controls,
        "dead-letter": cluster.dead_letters,
        "node-row": cluster.nodes_table.values(),
        "job-row": cluster.jobs_table.values(),
        "frame": [cluster.frame(*cluster.listing(), frames.Synced())],
    }

    assert outputs.keys() == MESSAGES.keys()
    for name, messages in outputs.items():
        assert messages
        for message in messages:
            validate(name, message)


def test_a_schema_refuses_what_is_wrong():
    with pytest.raises(jsonschema.ValidationError):
        validate("ledger-record", {"type": "mark", "cluster": "c", "healthy": "yesterday", "live": True})
