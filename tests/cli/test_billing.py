"""Stored prices and teams change only when someone means them to."""

import json
import subprocess
import sys
from itertools import count

import msgspec
import pytest
import yaml

from streams.cli.backends import choose_backends
from streams.cli.options import Common
from streams.errors import InvalidInputError
from streams.settings import Settings
from streams.settings.billing import BillingSettings
from streams.warehouse import open_warehouse
from tests.support.builders import node
from tests.support.recordings import MONDAY, jsonl, line
from tests.support.warehouse import allocation
from tests.warehouse.test_backends import HOLDER

RULES = {"prices": [{"gpuHour": 2}], "teams": [{"name": "vision", "users": ["alice"]}]}
ONE_NODE = jsonl([line("ADDED", node("n0"), MONDAY)])


@pytest.fixture
def config(tmp_path):
    numbers = count()

    def write(**section):
        path = tmp_path / f"config-{next(numbers)}.yaml"
        path.write_text(yaml.safe_dump({"billing": section}))
        return f"--config={path}"

    return write


@pytest.fixture
def run(cli, data_folder):
    return lambda *arguments, **options: cli(*arguments, "--data", data_folder, **options)


@pytest.fixture
def one_day(warehouse):
    warehouse.store([allocation("a", "2026-03-01", "2026-03-02")])


def bill(run, *options):
    rows = json.loads(run("usage", "--by=team", "--cluster=test", "-ojson", *options))
    return {row["key"]: row["cost"] for row in rows}


def history(run):
    return [(row["version"], row["source"]) for row in json.loads(run("billing", "history", "-ojson"))]


def test_apply_says_what_changed_and_keeps_what_is_left_out(run, config, one_day):
    assert history(run) == []
    assert run("billing", "apply", config(**RULES)).splitlines() == [
        "Stored version 1:",
        "  added the price of everything: 2",
        "  added the team of user 'alice': 'vision'",
    ]
    assert "changed currency: USD -> EUR" in run("billing", "apply", config(currency="EUR"))
    assert bill(run) == {"vision": 48}
    assert run("billing", "apply", config(**RULES)) == "Nothing changes: version 2 stays.\n"

    dearer = config(prices=[{"gpuHour": 3}])
    assert "changed the price of everything: 2 -> 3" in run("billing", "apply", "--dry-run", dearer)
    assert (bill(run), bill(run, dearer)) == ({"vision": 48}, {"vision": 72})

    assert "removed the team of user 'alice'" in run("billing", "apply", config(teams=[]))
    assert bill(run) == {"(none)": 48}
    assert history(run) == [(number, "billing apply") for number in (1, 2, 3)]
    assert "USD -> EUR" in run("billing", "history")
    with pytest.raises(InvalidInputError, match="nothing to apply"):
        run("billing", "apply")


def test_an_old_version_can_be_applied_again_from_the_history(run, config, one_day):
    run("billing", "apply", config(**RULES))
    run("billing", "apply", config(currency="EUR", prices=[], teams=[]))
    first = json.loads(run("billing", "history", "-ojson"))[0]
    run("billing", "apply", config(**first["billing"]))
    assert json.loads(run("billing", "history", "-ojson"))[-1]["billing"] == first["billing"]


def test_replay_and_restore_change_no_stored_price(run, config, one_day, tmp_path):
    run("replay", "-", "--cluster=first", config(**RULES), stdin=ONE_NODE)
    stray = config(prices=[{"gpuHour": 9}])
    run("replay", "-", "--cluster=other", stray, stdin=ONE_NODE)
    run("backup", tmp_path / "backup")
    run("restore", tmp_path / "backup", stray)
    assert bill(run) == {"vision": 48}
    assert history(run) == [(1, "replay")]


def test_a_backup_brings_newer_rules_only_if_they_follow_the_stored_ones(cli, run, config, tmp_path):
    def price(folder):
        return json.loads(cli("sql", "SELECT gpu_hour FROM prices", "-ojson", "--data", tmp_path / folder))

    cli("billing", "apply", config(prices=[{"gpuHour": 7}]), "--data", tmp_path / "unrelated")
    for gpu_hour in 1, 2:
        run("billing", "apply", config(prices=[{"gpuHour": gpu_hour}]))
        run("backup", tmp_path / "backup")
        cli("restore", tmp_path / "backup", "--data", tmp_path / "copy")
    cli("restore", tmp_path / "backup", "--data", tmp_path / "unrelated")
    assert (price("copy"), price("unrelated")) == ([{"gpu_hour": 2}], [{"gpu_hour": 7}])


def test_rules_are_applied_through_the_process_that_holds_the_folder(run, config, data_folder):
    with open_warehouse(data_folder, None, Settings(), write=True) as warehouse:
        warehouse.store([allocation("a", "2026-03-01", "2026-03-02")])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER, data_folder], **pipes) as process:
        assert process.stdout.readline() == b"serving\n"
        assert "Stored version 1" in run("billing", "apply", config(**RULES))
        assert history(run) == [(1, "billing apply")]
        assert bill(run) == {"vision": 48}


def test_run_adds_a_version_and_logs_what_changed(run, config, one_day, data_folder, caplog):
    run("billing", "apply", config(**RULES))
    common = Common(Settings(billing=BillingSettings(currency="EUR")), data_folder, None, None)
    for _ in range(2):
        choose_backends(common, None, "run").open_warehouse().close()
    assert history(run) == [(1, "billing apply"), (2, "run")]
    assert caplog.messages == ["Stored version 2 of the billing rules: changed currency: USD -> EUR"]
    assert bill(run) == {"vision": 48}


@pytest.mark.parametrize("first", ["run", "billing apply"])
def test_a_restart_with_an_older_file_undoes_no_apply(run, config, one_day, data_folder, caplog, first):
    def start(**changes):
        settings = msgspec.convert({"billing": RULES | changes}, Settings)
        choose_backends(Common(settings, data_folder, None, None), None, "run").open_warehouse().close()
        return bill(run)

    if first == "billing apply":
        run("billing", "apply", config(**RULES))
    assert start() == {"vision": 48}
    run("billing", "apply", config(prices=[{"gpuHour": 3}]))
    assert start() == {"vision": 72}
    assert "Ignoring prices in the `billing` section" in caplog.text
    assert start(teams=[{"name": "speech", "users": ["alice"]}]) == {"speech": 72}
    assert start(prices=[{"gpuHour": 4}]) == {"vision": 96}
    assert start(prices=[{"gpuHour": 3}]) == {"vision": 72}
