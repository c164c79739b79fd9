"""Walks the OpenAPI document, looking for the names of another team."""

import msgspec
import pytest
from prometheus_client import CollectorRegistry, Gauge

from streams.access.scope import ADMIN, Scope, Viewer
from streams.access.scoped_warehouse import ScopedWarehouse
from streams.api import Health, authentication
from streams.api.routes import history
from streams.endpoints.base import endpoint
from streams.endpoints.reader import Reader
from streams.errors import ForbiddenError
from streams.questions.base import Parameters, Question
from streams.settings import Settings
from streams.warehouse import QueryError
from tests.support.builders import DAY, stamp
from tests.support.servers.http import running_server
from tests.support.two_teams import BILLING, RIVAL

WITHOUT_NAMES = {
    *("/healthz", "/readyz", "/api/v1/billing", "/api/v1/scope", "/api/v1/invoices"),
    *(
        "/api/v1/capacity",
        "/api/v1/waste/csv",
        "/api/v1/shadow",
        "/api/v1/clusters",
        "/api/v1/clusters/summary",
    ),
}
REQUIRED = {
    "timestamp_after": stamp("00:00"),
    "timestamp_before": stamp("23:00"),
    "start_date": DAY,
    "end_date": DAY,
    "period": "RESOURCE_ALLOCATION_AGGREGATION_PERIOD_DAILY",
    "cluster": "test",
    "job": "ml/small",
    "month": DAY[:7],
}
OPTIONAL = {
    "cluster": ["test"],
    "at": [stamp("09:10")],
    "by": ["user,team,queue,namespace,job,workload", "label"],
    "filter": ["team=rival-team", "user=rival-user"],
    "share_idle": ["true"],
    "namespace": ["rival-ns"],
    "job": ["ml/behind-a-head", "ml/victim", "rival-ns/rival-large", "ival-ns/ival-large"],
    "user": ["rival-user"],
    "finished": [10],
    "team": ["rival-team", "nobody"],
    "cursor": ["{}"],
    "key": ["team", "job", "queue", "label"],
}


@pytest.fixture(scope="module")
def server(two_teams):
    metrics = CollectorRegistry()
    Gauge("waiting", "Jobs", ["queue"], registry=metrics).labels("rival-queue").set(1)
    settings = msgspec.convert(
        {"billing": BILLING, "training": {"links": {"dashboardUrl": "https://dash.example"}}}, Settings
    )
    with running_server(two_teams, settings, health=Health(metrics=metrics)) as running:
        yield running


def walk(server, warehouse, token, optional=OPTIONAL, until_found=False):
    """Ask each route with its required parameters, and then with each other one. Returns the answers by path."""
    [run] = warehouse.query("SELECT job_uid FROM jobs WHERE job = 'rival-urgent'")
    required, answers = REQUIRED | run, {}
    for path, methods in server.get("/openapi.json")["paths"].items():
        for method, operation in methods.items():
            taken = {each["name"]: each["required"] for each in operation["parameters"]}
            plain = {name: required[name] for name, needed in taken.items() if needed}
            for query in (
                plain,
                *(plain | {name: each} for name in taken for each in optional.get(name, ())),
            ):
                answer = server.ask(path, query, method.upper(), Authorization=f"Bearer {token}")
                assert answer.status < 500, (path, query, answer.text)
                if answer.status == 404:
                    # It repeats the name that was asked for.
                    answer.text = answer.text.replace(query["job"], "", 1)
                answers.setdefault(path, []).append(answer)
                if until_found and RIVAL in answer.text:
                    break
    return answers


def leaking(answers):
    return {path for path, own in answers.items() if any(RIVAL in each.text for each in own)}


@pytest.mark.parametrize(("role", "optional"), [("team", OPTIONAL), ("user", {})], ids=["team", "user"])
def test_no_route_shows_anything_of_another_team(server, two_teams, tokens, role, optional):
    answers = walk(server, two_teams, tokens[role], optional)

    assert leaking(answers) == set()
    refused = {path: own[0].status for path, own in answers.items() if own[0].status != 200}
    invoices = [path for path in answers if role == "user" and "invoice" in path]
    # A team is no user.
    assert refused.pop("/api/v1/me", 200) == (400 if role == "team" else 200)
    assert refused == dict.fromkeys(
        ["/metrics", "/api/v1/master/config", "/api/v1/config/history", *invoices], 403
    )
    text = "".join(each.text for own in answers.values() for each in own)
    for anonymous in ("reserved for another job", "the workers of another job", '"for":"another job"'):
        assert anonymous in text
    assert ("carol" in text) == (role == "team")


def test_with_scoping_off_the_walk_finds_the_other_team_in_every_route_with_names(
    server, two_teams, tokens, monkeypatch
):
    monkeypatch.setattr(authentication, "check_token", lambda *_: ADMIN)
    answers = walk(server, two_teams, tokens["team"], until_found=True)
    assert answers.keys() - leaking(answers) == WITHOUT_NAMES


def test_a_new_route_is_closed_until_it_is_scoped(two_teams, tokens, monkeypatch):
    def pods(reader: Reader, params: Parameters) -> list[dict]:
        return reader.warehouse.query("SELECT pod FROM allocations")

    def letters(reader: Reader, params: Parameters) -> list[dict]:
        return reader.warehouse.query("SELECT * FROM dead_letters")

    new = [
        endpoint(Question("new", "/undeclared", Parameters, list[dict]), "New")(pods),
        endpoint(Question("new", "/declared", Parameters, list[dict]), "New", "scoped")(pods),
        endpoint(Question("new", "/without-a-policy", Parameters, list[dict]), "New", "scoped")(letters),
    ]
    monkeypatch.setattr(history, "ENDPOINTS", new)
    with running_server(two_teams) as server:
        team, admin = (
            [server.ask(each.question.path, Authorization=f"Bearer {tokens[role]}") for each in new]
            for role in ("team", "admin")
        )
    assert [each.status for each in (*team, *admin)] == [403, 200, 403, 200, 200, 200]
    assert "steady" in team[1].text
    assert (RIVAL in team[1].text, RIVAL in admin[1].text) == (False, True)


def test_the_scoped_history_hides_lines_tokens_and_the_causes_of_failures(two_teams):
    scoped = ScopedWarehouse(two_teams, Scope(two_teams, Viewer("team", "vision")))
    [run] = two_teams.query("SELECT job_uid FROM jobs WHERE job = 'rival-large'")
    assert run["job_uid"] in str(two_teams.query("SELECT line FROM queue_states"))
    assert run["job_uid"] not in str(scoped.query("SELECT line FROM queue_states"))
    for table in ("access_tokens", "slotstream.allocations", "system.tables", "daily_costs"):
        with pytest.raises(ForbiddenError):
            scoped.query(f"SELECT * FROM {table}")
    with pytest.raises(QueryError, match="in the server's log"):
        scoped.query("SELECT toInt8(settings) FROM billing_rules")


def test_a_team_keeps_its_place_in_line_and_sees_the_load_of_others(server, tokens):
    def ask(path, role, **query):
        return server.ask(f"/api/v1/{path}", query, Authorization=f"Bearer {tokens[role]}").json()

    own, whole = (ask("explain", role, job="ml/small")["job"]["waiting"] for role in ("team", "admin"))
    assert own["place"] == whole["place"] == 2
    assert own["history"] == whole["history"]
    assert sum(own["nodes"].values()) == sum(whole["nodes"].values())
    assert {each["queue"] for each in ask("queues", "team")} - {"root"} == {"shared", "etl"}

    own, whole = (ask("nodes", role)["gpuExclusiveNodes"] for role in ("team", "admin"))
    assert [each["allocatedGPUs"] for each in own] == [each["allocatedGPUs"] for each in whole]
    assert {pod["name"] for each in own for pod in each["instances"]} == {"steady", "(other)"}

    own, whole = (ask("capacity", role)["total"] for role in ("team", "admin"))
    assert own == whole | dict.fromkeys(("allocatedCost", "idleCost", "unavailableCost"))
