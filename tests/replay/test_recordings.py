import gzip
import io
import json
import random
import sys
import tracemalloc

import pytest
import yaml
from xopen import xopen

from streams.errors import InvalidInputError
from streams.messages.frames import Delete
from streams.replay.recordings import Recording
from streams.settings import Settings
from streams.timestamps import HOUR, format_time
from tests.support.recordings import MONDAY, jsonl, line, pod
from tools.stack.manifests import manifest, node

PODS = [pod(name, start=MONDAY + hour * HOUR) for hour, name in enumerate("abc")]
LINES = [line("ADDED", each, MONDAY + hour * HOUR) for hour, each in enumerate(PODS)]
BARE = [{key: each[key] for key in ("metadata", "spec", "status")} for each in PODS]
LIST = {"apiVersion": "v1", "items": PODS, "kind": "List", "metadata": {"resourceVersion": ""}}
TYPED = {"kind": "PodList", "apiVersion": "v1", "items": BARE}


def pretty(*documents):
    return "".join(json.dumps(each, indent=4) + "\n" for each in documents)


class Read:
    def __init__(self, *paths):
        self.faults = []
        self.recording = Recording([str(path) for path in paths], Settings(), self._note)
        self.steps = list(self.recording)
        self.events = [event for step in self.steps for event in step.events]
        self.names = "".join(json.loads(bytes(event.object))["metadata"]["name"] for event in self.events)
        self.cycles = [(step.time - MONDAY) / HOUR for step in self.steps if step.complete]

    def _note(self, place, cause):
        self.faults.append(f"{place.rpartition('/')[2]}: {cause}")


@pytest.fixture
def read(tmp_path):
    def read(*contents):
        paths = [tmp_path / f"f{index or ''}" for index in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Read(*paths)

    return read


LAYOUTS = {
    "JSON Lines": jsonl(LINES),
    "no final newline": jsonl(LINES).strip(),
    "blank lines": "\n \n" + jsonl(LINES).replace("\n", "\n\n"),
    "pretty watch": pretty(*LINES),
    "watch on one line": "".join(map(json.dumps, LINES)),
    "YAML watch": yaml.safe_dump_all(LINES),
    "List": pretty(LIST),
    "List on one line": json.dumps(LIST),
    "YAML List": yaml.safe_dump(LIST),
    "typed list": json.dumps(TYPED),
    "typed list, kind last": json.dumps(TYPED, sort_keys=True, indent=1),
    "typed YAML list": yaml.safe_dump(TYPED),
    "objects": pretty(*PODS),
    "array": pretty(PODS),
    "array, an object a line": "[\n" + ",\n".join(map(json.dumps, PODS)) + "\n]\n",
    "documents, then lines": pretty(LINES[0]) + "\ufeff" + jsonl(LINES[1:]),
    "YAML documents": "# saved by hand\n" + yaml.safe_dump_all(PODS, explicit_start=True) + "---\n...\n",
    "YAML with bare times": yaml.safe_dump_all(PODS).replace("'2026", "2026").replace("Z'", "Z"),
    "flow YAML": "".join(f"---\n{pretty(each)}" for each in PODS),
    "indented items": "kind: List\nitems:\n" + "".join(f"  - {json.dumps(each)}\n" for each in PODS),
    "List in a watch event": jsonl([{"type": "ADDED", "object": LIST}]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-16-be", "\r")]
)
def test_every_layout_gives_the_same_events(read, layout, encoding, newline):
    found = read(LAYOUTS[layout].replace("\n", newline).encode(encoding))
    assert (found.names, found.faults) == ("abc", [])
    assert found.events == read(jsonl(LINES)).events
    assert found.cycles[-1] == 2


@pytest.mark.parametrize("format_", ["gz", "zst"])
def test_compression_is_told_from_the_content_also_on_standard_input(tmp_path, monkeypatch, format_):
    with xopen(tmp_path / "f", "w", format=format_, threads=0) as file:
        file.write(jsonl(LINES))
    assert Read(tmp_path / "f").names == "abc"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO((tmp_path / "f").read_bytes())))
    assert Read("-").names == "abc"


def test_a_cut_archive_yields_its_start_and_says_so(read):
    whole = gzip.compress(jsonl(line("ADDED", pod(f"p{n}"), MONDAY) for n in range(3000)).encode())
    found = read(whole[: len(whole) // 2])
    assert 500 < len(found.events) < 3000
    assert "the rest of the file cannot be read" in found.faults[-1]


def test_yaml_aliases_reach_across_items(read):
    shared = [each | {"spec": PODS[0]["spec"]} for each in PODS]
    text = yaml.safe_dump(LIST | {"items": shared})
    assert "*id001" in text
    assert read(text).events == read(jsonl(LINES)).events


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("not json", "not a JSON object"),
        ('{"type": "ADDED", "object":', "invalid JSON"),
        ('{"type": "ADDED", "object": {"kind": "Po', "invalid JSON"),
        ("{", "invalid JSON"),
        ("{}", "no `kind`"),
        ('{"kind": "pod"}', "misspelt"),
        ('{"kind": "Pod "}', "misspelt"),
        ("[1]", "not a Kubernetes object"),
        ('{"type": "CHANGED", "object": {}}', "`type` is not"),
        ('{"type": "ADDED", "object": 3}', "`object` is missing"),
        ('{"type": "ERROR", "object": {"kind": "Status", "code": 410}}', "events may be missing"),
        ('{"time": "2026-03-02 10:00"}', "not an RFC 3339 time"),
        ('{"time": [1]}', "not an RFC 3339 time"),
        ('{"kind": "Pod", "metadata": {"name": 7}}', "$.metadata.name"),
        ('{"kind": "Node", "metadata": {"name": "\udcff"}}', "not text"),
        ('{"a": ' + "[" * 100_000, "nested too deeply"),
        ('{"a": ' + "1" * 5000 + "}", "integer overflow"),
        ('{"a": "' + "x" * 9_000_000 + '"', "larger than 8 MiB"),
    ],
    ids=lambda value: ascii(value[:30]),
)
@pytest.mark.parametrize("position", [0, 1, 3])
def test_a_bad_line_is_reported_with_its_number_and_costs_no_other(read, bad, cause, position):
    lines = [json.dumps(each) for each in LINES]
    lines.insert(position, bad)
    found = read("\n".join(lines).encode(errors="surrogateescape") + b"\n")
    assert found.names == "abc"
    [fault] = found.faults
    assert fault.startswith(f"f line {position + 1}") and cause in fault


@pytest.mark.parametrize(
    ("layout", "kept"), [("pretty watch", "ac"), ("YAML watch", "ac"), ("List", "a"), ("YAML List", "a")]
)
def test_a_syntax_error_costs_the_rest_of_its_document_and_no_other(read, layout, kept):
    text = LAYOUTS[layout].replace("uid-b", '"uid-b" "[')
    broken_line = text[: text.index("uid-b")].count("\n") + 1
    found = read(text + ("---\n" if "YAML" in layout else "") + json.dumps(pod("d")))
    assert found.names == kept + "d"
    [fault] = found.faults
    assert ("the rest of the list is skipped" in fault) == ("List" in layout)
    assert broken_line - 15 < int(fault.split()[2].rstrip(":")) <= broken_line


@pytest.mark.parametrize("dump", [json.dumps, pretty, yaml.safe_dump])
def test_an_invalid_object_in_a_list_costs_only_itself(read, dump):
    found = read(dump(LIST | {"items": [PODS[0], {"kind": "Pod", "metadata": {"name": 7}}, PODS[2]]}))
    assert found.names == "ac"
    [fault] = found.faults
    assert "item 2: " in fault and "$.metadata.name" in fault


def test_a_list_that_is_cut_short_is_reported(read):
    text = pretty(LIST)
    found = read(text[: text.index("uid-c")])
    assert found.names == "ab"
    assert "ends in the middle of a list" in found.faults[-1]


@pytest.mark.parametrize("merge", ["k{0}: &a{0} [{1}]", "k{0}: &a{0} {{<<: [{1}]}}"])
def test_yaml_that_expands_without_end_is_refused(read, merge):
    levels = [merge.format(n, ", ".join([f"*a{n - 1}"] * 9)) for n in range(1, 30)]
    found = read("\n".join(["k0: &a0 {a: 1}", *levels, "---", yaml.safe_dump(PODS[0])]))
    assert found.names == "a"
    assert len(found.faults) == 1


def test_deep_yaml_is_refused(read):
    assert "nest" in read("a: " + "[" * 20_000).faults[0]


def test_yaml_objects_without_a_separator_do_not_hide_each_other(read):
    assert "put `---` between" in read("".join(map(yaml.safe_dump, PODS))).faults[0]


def test_unwatched_kinds_and_bookmarks_only_move_the_clock(read):
    others = [
        line("ADDED", manifest("v1", "Secret", "s"), MONDAY + HOUR),
        line("BOOKMARK", {"kind": "Pod", "metadata": {"resourceVersion": "9"}}, MONDAY + 2 * HOUR),
        {"time": format_time(MONDAY + 3 * HOUR)},
    ]
    found = read(jsonl([LINES[0], *others]))
    assert (found.names, found.cycles, found.faults) == ("a", [0, 1, 2, 3], [])


def test_neighbours_with_one_time_are_one_step_and_time_never_runs_back(read):
    hours = [1, 1, 3, 2]
    found = read(jsonl(line("ADDED", PODS[0], MONDAY + hour * HOUR) for hour in hours))
    assert found.cycles == [1, 3]
    assert (found.recording.late, found.recording.first_late[-6:]) == (1, "line 4")


def test_without_a_time_the_newest_timestamp_stands_in_but_never_a_deadline(read):
    finished = pod("a", end=MONDAY + 5 * HOUR)
    doomed = pod("b")
    doomed["metadata"]["deletionTimestamp"] = format_time(MONDAY + 9 * HOUR)
    found = read(
        jsonl({"type": "MODIFIED", "object": each} for each in (node("n"), PODS[0], finished, doomed))
    )
    assert [(step.time - MONDAY) / HOUR for step in found.steps if step.events] == [0, 0, 5, 5]


def test_a_snapshot_in_several_files_is_one_step(read):
    assert read(pretty(LIST), yaml.safe_dump(node("n"))).cycles == [2]


def test_timed_files_are_merged_by_time(read):
    found = read(jsonl([LINES[2]]), jsonl(LINES[:2]))
    assert (found.names, found.recording.late) == ("abc", 0)


def test_a_missed_deletion_keeps_when_it_was_last_seen(read):
    [event] = read(
        jsonl([line("DELETED", PODS[0], MONDAY + HOUR) | {"lastSeen": format_time(MONDAY)}])
    ).events
    assert isinstance(event, Delete) and event.last_seen == MONDAY


def test_a_missing_file_is_refused_before_any_is_read(tmp_path):
    with pytest.raises(InvalidInputError, match=r"cannot read .*absent"):
        Recording(["-", str(tmp_path / "absent")], Settings(), print)


def yaml_list(document):
    return "items:\n" + "".join(f"- {json.dumps(each)}\n" for each in document["items"])


@pytest.mark.parametrize("dump", [json.dumps, pretty, yaml_list])
def test_a_long_list_is_never_whole_in_memory(tmp_path, dump):
    padded = pod("p") | {"padding": "x" * 20_000}
    (tmp_path / "f").write_text(dump(LIST | {"items": [padded] * 1500}))
    tracemalloc.start()
    count = sum(len(step.events) for step in Recording([str(tmp_path / "f")], Settings(), print))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 1500
    assert peak < (tmp_path / "f").stat().st_size / 3


def test_damaged_files_never_crash_the_reader(read):
    chance = random.Random(7)
    noticed = 0
    for _ in range(400):
        data = bytearray(chance.choice(list(LAYOUTS.values())).encode())
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(data))
            data[at : at + chance.choice((0, 1, 40))] = chance.choice(
                [b"", b"\n", b'"', b"{", b"]", b"- ", b"\xff", b"\0", b"null", b"!!int ", b"*x", b"\n---\n"]
            )
        noticed += bool(read(bytes(data)).faults)
    assert noticed > 200
