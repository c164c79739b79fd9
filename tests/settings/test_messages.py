"""What someone who mistypes a configuration is told."""
# ruff: noqa: E501

import copy
import re

import msgspec
import pytest

from streams.errors import InvalidInputError
from streams.settings import Settings
from streams.validation import InvalidKeyError, convert
from streams.yamlfile import read_yaml

QUEUE = "scheduling:\n  queues:\n    - name: vision\n      "
CASES = {
    QUEUE + "guarentee: {gpus: 8}": "line 4: scheduling.queues[0].guarentee is not a known key: did you mean guarantee?",
    QUEUE + "weight: 0": "line 4: scheduling.queues[0].weight is the number 0, but must be a whole number from 1 to 65,535",
    QUEUE + "weight: '3'": "from 1 to 65,535: write it without quotes",
    QUEUE + "guarantee: 8": "guarantee is the number 8, but must be keys with values",
    QUEUE + "guarantee: {cpu: 4, memory: 64GB}": "guarantee.memory is '64GB', but must be a number of at least 0 and below 1e+18, or a quantity such as 64Gi",
    QUEUE + "closed: maybe": "closed is 'maybe', but must be true or false",
    "scheduling:\n  queues:\n    - weight: 2": "line 3: scheduling.queues[0] lacks name, which must be text that is not empty",
    "scheduling:\n  min_run_time: 10m": "did you mean minRunTime?",
    "scheduling:\n  minRunTime: 600": "is the number 600, but must be a duration such as 90s, 1h30m or 7d",
    "scheduling:\n  minRunTime: 0": "or 7d: put it in quotes",
    "scheduling:\n  schedulerNames: gpus": "must be a list: put it in square brackets, or begin it with a dash",
    "scheduling:\n  actions: [allocate, premept]": "did you mean preempt?",
    "scheduling:\n  namespaces: {2024: {}}": "has the number 2024 as a key, which must be text: put it in quotes",
    "scheduling:\n  actions: [enqueue]": "line 1: scheduling: `actions` must include allocate",
    "scheduling:\n": "scheduling is empty, but must be keys with values: give it a value, or leave the key out",
    "queues: []": "line 1: queues is not a known key: it belongs under scheduling",
    "log: {colours: 1, x: 2}": "did you mean color?",
    "log: {x: 2}": "log.x is not a known key: the keys here are level, color, format",
    "log: https://example.com/secret": "log is a URL, but must be keys with values",
    "billing:\n  prices:\n    - {gpuHour: 2, from: 1.3.2026}": "from is '1.3.2026', but must be a date such as 2026-03-01",
    "billing:\n  prices:\n    - {gpuHour: 2, from: 2026-02-30}": "line 3: 2026-02-30 cannot be read",
    "log:\n  level:\u00a0info\n  format: json": "line 2: it has a no-break space",
    "```yaml\nlog: {}\n```": "line 1: it has a Markdown fence",
    "log:\n\tlevel: info": "line 2: it has a tab, where YAML takes only spaces",
    "log:\n  level: info\n format: json": "line 3: it does not line up with the part that begins on line 1",
    "log:\n  level: info\n    format: json": "line 3: a key is out of place",
    "log: {level: info\nhttp: {}": "the part that begins on line 1 lacks a comma or its }",
    "scheduling:\n  budgets:\n    - user: *\n": "line 3: a value begins with * or &: put it in quotes",
}  # fmt: skip


@pytest.mark.parametrize(("text", "message"), CASES.items())
def test_the_message_names_the_key_the_fault_and_the_remedy(tmp_path, text, message):
    (path := tmp_path / "config.yaml").write_text(text)
    with pytest.raises(InvalidInputError, match=re.escape(message)):
        read_yaml(path, Settings)


def paths(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from paths(child, (*path, key))


def test_any_wrong_value_at_any_key_is_traced_to_that_key_and_told_without_jargon():
    filled = {
        "scheduling": {"queues": [{"name": "a"}], "budgets": [{"gpuHours": 1, "queue": "a"}]},
        "billing": {"prices": [{"gpuHour": 1}], "teams": [{"name": "a"}], "invoices": {}},
        "kafka": {"tls": {}, "sasl": {"mechanism": "PLAIN"}},
    }
    whole = msgspec.json.decode(msgspec.json.encode(convert(filled, Settings), enc_hook=str))
    refused = 0
    for *above, key in (each for each in paths(whole) if each and each[-1] not in range(1, 99)):
        for wrong in (-1, "? ?", [[[]]], {"?": {}}):
            part = document = {(above or [key])[0]: copy.deepcopy(whole[(above or [key])[0]])}
            for step in above:
                part = part[step]
            part[key] = wrong
            try:
                convert(document, Settings)
            except InvalidKeyError as error:
                refused += 1
                assert all(one == other for one, other in zip(error.path, (*above, key), strict=False))
                assert not re.search(r"Expected|\$|matches|another type", str(error)), error
    assert refused > 400
