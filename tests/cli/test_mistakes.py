"""What a newcomer types, and what they are told."""

import click
import pytest
from click.testing import CliRunner

from streams.cli import main, slotstream
from streams.errors import InvalidInputError
from tests.support.job_history import Job, on, queue_state, stamp
from tests.support.warehouse import mark

REPORTS = ["usage", "top job", "top queue", "events"]


@pytest.fixture
def notes(warehouse, data_folder):
    def run(words):
        result = CliRunner().invoke(slotstream, [*words.split(), "--data", str(data_folder)])
        assert result.exit_code == 0, result.exception
        return result.stderr

    return run


@pytest.mark.parametrize("report", REPORTS)
def test_an_empty_report_says_what_the_history_has(warehouse, notes, report):
    assert "No cluster has been stored yet" in notes(report)
    warehouse.store([mark(on("12:00"))])
    assert f"The history ends at {stamp('12:00')}" in notes(report)
    assert "no cluster prod: give --cluster one of test" in notes(f"{report} --cluster prod")


def test_finished_jobs_are_not_suggested_to_one_who_asked_for_them(notes):
    assert "--finished" in notes("top job")
    assert "--finished" not in notes("top job train")


def test_a_resource_that_no_queue_counts_is_pointed_out(warehouse, notes):
    warehouse.store([mark(on("12:00")), queue_state("default", "11:00", [], allocated={"gpus": 4.0})])
    assert "No queue counts gpu: give --resource one of" in notes("top queue --resource gpu")
    assert notes("top queue") == ""


def test_after_the_demo_a_report_without_data_names_its_folder(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(click, "get_app_dir", lambda _: str(tmp_path))
    with pytest.raises(InvalidInputError, match="make one with `slotstream demo`"):
        cli("usage")
    (tmp_path / "demo").mkdir()
    with pytest.raises(InvalidInputError, match=r"add --data \S+demo for the demo's"):
        cli("usage")


@pytest.mark.parametrize("words", ["explain train -n ml", "events train -n ml", "top jobs"])
def test_kubectls_habits_work(cli, warehouse, data_folder, words):
    warehouse.store([mark(on("12:00"))], [Job("train").submitted()])
    assert "train" in cli(*words.split(), "--data", data_folder)


@pytest.mark.parametrize("query", ["show tables", "DESCRIBE allocations"])
def test_sql_says_how_to_list_the_views(cli, query):
    with pytest.raises(InvalidInputError, match="alone lists views"):
        cli("sql", query)


def test_a_jobs_file_needs_its_flag_and_its_command_the_dashes(cli):
    with pytest.raises(InvalidInputError, match="put -f before it"):
        cli("job", "render", "tune.yaml")
    with pytest.raises(click.UsageError, match="after `--`"):
        cli("job", "render", "tune", "--image", "tune:1", "python", "train.py")


@pytest.mark.parametrize(
    ("words", "remedy"), [("usgae", "slotstream --help"), ("job lsit", "slotstream job --help")]
)
def test_a_mistyped_command_points_to_its_help(monkeypatch, capsys, words, remedy):
    monkeypatch.setattr("sys.argv", ["slotstream", *words.split()])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert capsys.readouterr().err.endswith(f" (see `{remedy}`)\n")
