import pickle

import msgspec
import pytest

from streams.errors import InvalidInputError
from streams.settings import Settings
from streams.settings.scheduling import SchedulingSettings
from streams.settings.section import Section
from streams.yamlfile import read_yaml


def values(section):
    for value in msgspec.structs.astuple(section):
        yield from values(value) if isinstance(value, Section) else [value]


def as_durations(value):
    """The same document with `77d` for each duration, or `7m` where that is too long."""
    if isinstance(value, dict):
        return {key: "7m" if key == "sampleEvery" else as_durations(each) for key, each in value.items()}
    return "77d" if value == "<duration>" else value


def test_every_duration_in_a_file_is_parsed_and_keeps_its_text():
    document = as_durations(msgspec.to_builtins(Settings(), enc_hook=lambda _: "<duration>"))
    document["warehouse"]["retention"]["events"] = "77d"
    settings = msgspec.convert(document, Settings)
    found = [each.ms for each in values(settings) if each == "77d"]
    assert len(found) > 10 and set(found) == {77 * 86_400_000}
    assert msgspec.to_builtins(settings, enc_hook=str) == document


def test_text_given_to_a_constructor_is_parsed_and_survives_pickling():
    timeout = pickle.loads(pickle.dumps(SchedulingSettings(gang_timeout="1m1.5s"))).gang_timeout
    assert (timeout, timeout.ms, timeout.seconds) == ("1m1.5s", 61_500, 61.5)


def test_a_bad_duration_is_refused_with_its_key(tmp_path):
    (tmp_path / "config.yaml").write_text("scheduling: {gangTimeout: soon}")
    with pytest.raises(InvalidInputError, match=r"scheduling\.gangTimeout is 'soon', but must be a duration"):
        read_yaml(tmp_path / "config.yaml", Settings)
