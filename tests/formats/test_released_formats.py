"""What each released version wrote must stay readable. Add a sample for a new version; never edit one.

In each, a pod has held 2 GPUs for an hour, a gang holds 8, and the last frame ends it after two hours.
"""

from collections import defaultdict
from pathlib import Path

import msgspec
import pytest

from streams.engine import Engine
from streams.messages.base import encode
from streams.messages.controls import decode_control
from streams.messages.events import Finished, decode_event
from streams.messages.frames import decode_frame
from streams.messages.records import decode_record
from streams.reports import ReportQuery, usage_report
from streams.settings import Settings
from tests.formats.comparison import includes


class Line(msgspec.Struct):
    topic: str
    key: str
    value: msgspec.Raw


@pytest.fixture(params=[1])
def topics(request):
    sample = Path(__file__).with_name(f"version-{request.param}.jsonl").read_bytes()
    found = defaultdict(list)
    for line in msgspec.json.Decoder(Line).decode_lines(sample):
        found[line.topic].append((line.key, bytes(line.value)))
    return found


@pytest.mark.parametrize(
    ("topic", "decode"),
    [
        ("cluster-events", decode_frame),
        ("control", decode_control),
        ("ledger", decode_record),
        ("scheduling-events", decode_event),
    ],
)
def test_messages_are_read_whole(topics, topic, decode):
    assert topics[topic]
    for _, value in topics[topic]:
        assert includes(msgspec.json.decode(encode(decode(value))), msgspec.json.decode(value))


def test_the_public_tables_keep_their_keys_and_fields(topics):
    checkpoint = Engine("test", Settings(), "bind", "later", topics["objects"]).checkpoint()
    for name, writes in ("nodes", checkpoint.nodes), ("jobs", checkpoint.jobs):
        rows = {key: msgspec.json.decode(value) for key, value in writes}
        assert rows
        assert includes(rows, {key: msgspec.json.decode(value) for key, value in topics[name]})


def test_an_engine_goes_on_from_the_stored_facts_and_the_bill_is_whole(topics, warehouse):
    engine = Engine("test", Settings(), "bind", "later", topics["objects"])
    outputs = engine.apply(decode_frame(topics["cluster-events"][0][1]))
    assert [each.data.gpu_hours for each in outputs.events if isinstance(each, Finished)] == [16]
    stored = [decode_record(value) for _, value in topics["ledger"]]
    assert warehouse.store([*stored, *outputs.records, *engine.checkpoint().records]) == []
    assert [row["gpuHours"] for row in usage_report(warehouse, Settings().billing, ReportQuery()).rows] == [
        18
    ]
