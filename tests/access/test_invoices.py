"""A team's own invoices."""

import json

import pytest

from streams.access.tokens import create_token
from streams.errors import SlotstreamError
from streams.timestamps import DAY
from tests.support.servers.http import running_server
from tests.support.two_teams import BILLING, RIVAL
from tests.support.warehouse import allocation, mark, node_change, store_billing

FORMATS = {"html": ["-o", "html"], "csv": ["-o", "csv"], "focus": ["--focus"]}


def test_a_team_gets_its_own_part_of_each_month_as_an_administrator_would_send_it(
    cli, warehouse, data_folder, monkeypatch
):
    def local(*words):
        return cli("invoice", *words, "--data", data_folder)

    def remote(role, *words):
        monkeypatch.setenv("SLOTSTREAM_HTTP_TOKEN", tokens[role])
        return cli("invoice", *words, "--server", server.url)

    rivals = {"namespace": "rival-ns", "user": "rival-user"}
    held = [
        allocation("a", "2026-01-31", "2026-03-02"),
        allocation("b", "2026-01-31", "2026-03-02", 3, **rivals),
    ]
    warehouse.store([*held, node_change("n1", "2026-01-31"), mark("2026-03-02")])
    store_billing(warehouse, BILLING | {"teams": BILLING["teams"][1:], "invoices": {"idleShare": 1}})
    local("close", "2026-01", "--yes")
    store_billing(warehouse, BILLING)
    local("close", "2026-02", "--yes")
    holders = {"admin": "", "team": "vision", "user": "alice"}
    tokens = {role: create_token(warehouse, role, name, DAY)[0] for role, name in holders.items()}

    with running_server(warehouse) as server:
        for words in ["list"], ["show", "2026-02", "-o", "json"], ["show", "2026-02"]:
            assert remote("admin", *words) == local(*words)
        draft = ["show", "2026-03", "-o", "json"]
        assert remote("team", *draft) == local(*draft, "--team", "vision")
        for form, words in FORMATS.items():
            shown = {"Authorization": f"Bearer {tokens['team']}"}
            answer = server.ask(f"/api/v1/invoice/{form}", {"month": "2026-02"}, **shown)
            sent = local("show", "2026-02", "--team", "vision", *words)
            assert answer.text.splitlines() == sent.splitlines()
            assert remote("team", "show", "2026-02", *words) == sent
            assert RIVAL not in sent
            assert ("unsafe-inline" in answer.headers["Content-Security-Policy"]) == (form == "html")

        # One GPU for 28 days, and a quarter of the four idle ones, at 2 an hour.
        months = json.loads(remote("team", "list", "-o", "json"))
        assert {each["month"]: each["total"] for each in months} == {"2026-02": "2688.00", "2026-03": None}
        for role, words, cause in (
            ("team", "show 2026-01", "no invoice for team vision$"),
            ("team", "show 2026-02 --team rival-team", "only the invoices of team vision"),
            ("user", "list", "addressed to teams"),
            ("admin", "close 2026-03", "cannot use --server"),
        ):
            with pytest.raises(SlotstreamError, match=cause):
                remote(role, *words.split())
