"""DataFrames, Parquet, ranges of events, and mistakes that looked like an empty history."""

import io
import json

import pandas
import pytest
from click.testing import CliRunner

from streams.access.credentials import TOKEN_VARIABLE
from streams.cli import slotstream
from streams.errors import InvalidInputError
from streams.history import History
from streams.reports import events as events_module
from tests.support.builders import DAY, stamp
from tests.support.servers.http import running_server
from tests.support.two_teams import store_two_teams
from tests.support.warehouse import store_billing
from tests.test_manual import ROOT, blocks


@pytest.fixture
def history(warehouse, data_folder, monkeypatch):
    store_two_teams(warehouse)
    monkeypatch.setenv("SLOTSTREAM_DATA", str(data_folder))
    return History()


def parquet(*words):
    result = CliRunner().invoke(slotstream, [*words, "-o", "parquet"], catch_exceptions=False)
    return pandas.read_parquet(io.BytesIO(result.stdout_bytes))


def test_the_manuals_examples_run_as_typed(history, capsys):
    for page in "analysis.md", "gpus.md":
        exec(blocks(ROOT / "docs" / page, "python")[0], {})
    assert "alice" in capsys.readouterr().out


def test_frames_and_files_hold_what_json_does_with_types(history, cli):
    rows = json.loads(cli("usage", "--by=team", "--period=hourly", "-o", "json"))
    frame = history.usage("team", period="hourly")
    assert frame.equals(parquet("usage", "--by=team", "--period=hourly")) and frame.attrs["currency"] == "USD"
    assert list(frame["cost"]) == [row["cost"] for row in rows]
    assert list(frame["start"]) == [pandas.Timestamp(row["start"]) for row in rows]
    assert frame.dtypes.equals(history.usage("team", period="hourly", range="2020-01").dtypes)

    query = "SELECT * FROM allocations ORDER BY uid"
    allocations = history.sql(query)
    assert allocations.equals(parquet("sql", query))
    assert allocations["gpu_hours"].sum() == pytest.approx(frame["gpuHours"].sum())
    assert allocations["start_at"].min() == pandas.Timestamp(stamp("08:00"))
    assert list(history.sql("SELECT * FROM allocations WHERE user = {name:String}", name="'")) == list(
        allocations
    )
    with pytest.raises(InvalidInputError, match="not allowed"):
        history.sql("SELECT * FROM file('x')")

    assert history.events().equals(parquet("events", "--range", DAY))
    jobs = parquet("top", "job", "--finished=9")
    assert len(jobs) == len(json.loads(cli("top", "job", "--finished=9", "-o", "json"))) > 3
    assert jobs["submitted"].min() == pandas.Timestamp(stamp("08:00"))


def test_a_range_gives_all_its_events_and_no_other(history, warehouse, cli, monkeypatch):
    monkeypatch.setattr(events_module, "_PAGE", 7)

    def events(*words):
        return json.loads(cli("events", *words, "-o", "json"))

    every = events("--limit", 10_000)
    within = [each for each in every if stamp("08:30")[:19] <= each["time"][:19] < stamp("09:30")[:19]]
    assert 7 < len(within) < len(every)
    span = ("--from", stamp("08:30"), "--to", stamp("09:30"))
    assert (events(*span), events(*span, "--limit", 2)) == (within, within[-2:])
    assert events("--range", DAY) == every
    store_billing(warehouse, {"timezone": "Pacific/Kiritimati"})
    assert events("--to", DAY) == [each for each in every if each["time"] < f"{DAY}T10"] != every


@pytest.mark.parametrize(
    "words",
    ["--filter team=visoin", "--focus --filter team=visoin"],
)
def test_a_misspelt_filter_is_refused(history, cli, words):
    with pytest.raises(InvalidInputError, match=r"team=visoin: did you mean vision\?"):
        cli("usage", *words.split())


def test_a_misspelt_value_beside_a_known_one_is_warned_of(history):
    result = CliRunner().invoke(slotstream, ["usage", "--filter=team=rival-team", "--filter=team=visoin"])

    assert (result.exit_code, "rival-user" in result.stdout) == (0, True)
    assert "team=visoin: did you mean vision?" in result.stderr


def test_a_name_that_only_used_nothing_in_the_range_is_no_mistake(history, warehouse, cli):
    store_billing(warehouse, {"teams": [{"name": "new", "users": ["nobody"]}]})
    for words in "--filter team=new", "--filter user=alice --range 2020-01":
        assert json.loads(cli("usage", *words.split(), "-o", "json")) == []


def test_a_team_gets_its_own_frames_from_a_server_and_no_hint_at_another(
    history, warehouse, cli, monkeypatch
):
    token = cli("token", "create", "--team", "vision").strip()
    with running_server(warehouse) as server:
        monkeypatch.setenv(TOKEN_VARIABLE, token)
        remote = History(server=server.url)
        assert list(remote.usage("team")["key"]) == ["vision"]
        assert set(remote.events("started", range=DAY)["user"]) == {"alice", "carol"}
        for guess in "rival-team", "rival-taem":
            with pytest.raises(InvalidInputError, match=f"team={guess}: `--by team`"):
                remote.usage(filters=[f"team={guess}"])


@pytest.mark.parametrize("content", ["", "\n", "name,gpus\ntrain,8\n", '{"kind": "List", "items": []}'])
def test_what_is_no_recording_is_refused_and_makes_no_history(cli, tmp_path, content):
    (path := tmp_path / "jobs.csv").write_text(content)
    with pytest.raises(InvalidInputError, match=r"nothing to replay in .*jobs.csv.*`slotstream simulate`"):
        cli("replay", path, "--data", tmp_path / "new")
    assert not (tmp_path / "new").exists()
