"""`slotstream me`, beside the history and through a server."""

import json

import pytest

from streams.errors import SlotstreamError
from tests.support.builders import DAY
from tests.support.servers.http import running_server
from tests.support.servers.kubernetes import restricted_kubeconfig
from tests.support.two_teams import RIVAL


@pytest.fixture(scope="module")
def server(two_teams):
    with running_server(two_teams) as running:
        yield running


@pytest.fixture
def me(cli, server, tokens, monkeypatch):
    def run(role, *arguments):
        monkeypatch.setenv("SLOTSTREAM_HTTP_TOKEN", tokens[role])
        return cli("me", "--server", server.url, "--range", DAY, *arguments)

    return run


def test_a_users_token_says_who_they_are(me, cli, two_teams):
    found = json.loads(me("user", "-o", "json"))

    # Her one job that ran held 8 GPUs from 08:30 to 09:00, at 2 an hour.
    assert (found["user"], found["spent"]["gpuHours"], found["spent"]["cost"]) == ("alice", 4, 8)
    assert [(each["user"], each["left"]) for each in found["budgets"]] == [("alice", 496)]
    places = {job["job"]: job["waiting"]["place"] for job in found["jobs"]}
    assert places == {"behind-a-head": 1, "small": 2}

    text = me("user")
    assert "Spent:  4 GPU-hours and 8.00 USD" in text
    assert "Left:   496 GPU-hours until 2026-04-01" in text
    assert "2 of 2" in next(line for line in text.splitlines() if line.startswith("ml/small"))
    assert text == cli("me", "--user", "alice", "--range", DAY, "--data", two_teams.folder)
    assert "in line 2 of 2" in me("user", "-o", "csv")


def test_shared_budgets_are_shown_to_those_who_draw_on_them(me):
    budgets = json.loads(me("admin", "--user", "rival-user", "-o", "json"))["budgets"]
    assert [(each["user"], each["queue"]) for each in budgets] == [("rival-user", ""), ("", "rival-queue")]
    assert budgets[1]["left"] == 500 - 2 * 4


def test_nobody_is_shown_beyond_the_tokens_scope(me):
    assert "ml/steady" in me("team", "--user", "carol")
    for role, user in (("user", "carol"), ("team", f"{RIVAL}-user")):
        with pytest.raises(SlotstreamError, match="that you may see"):
            me(role, "--user", user)


def test_without_a_name_the_api_server_is_asked_and_else_the_login_is_used(me, kube, tmp_path, monkeypatch):
    own = restricted_kubeconfig(kube, tmp_path / "kubeconfig", [])
    assert me("admin", "--kubeconfig", own).startswith("User:   system:serviceaccount:default:user-")
    monkeypatch.setenv("LOGNAME", "carol")
    assert "ml/steady" in me("admin")
