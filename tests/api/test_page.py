import msgspec
import pytest
from playwright.sync_api import expect

from streams.access.tokens import create_token
from streams.messages.records import Shortfall
from streams.settings import Settings
from streams.timestamps import DAY
from tests.support.job_history import Job, on, pytorch, queue_state
from tests.support.servers.browser import chromium, open_page
from tests.support.servers.http import running_server
from tests.support.two_teams import RIVAL, store_two_teams
from tests.support.warehouse import mark, node_change, store_billing

MARKUP = '<img src=x onerror="alert(1)">'
NODE = {
    "dialect": "whole",
    "resource": "nvidia.com/gpu",
    "offers": {"nvidia.com/gpu": {"capacity": 8, "allocatable": 8}},
}


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


def store_a_morning(warehouse):
    train, early, late = (
        Job("train", training=pytorch("Running", 1)),
        Job("early", user=MARKUP),
        Job("late", "11:00"),
    )
    waiter = late.waiter(message=MARKUP, usable_nodes=1, shortfalls=[Shortfall("gpus", 8, 4, nodes=1)])
    records = [
        node_change("n1", on("08:00"), gpu_details=NODE),
        train.pod("09:00", labels=["team=vision"], pod="train-master-0", role="master"),
        train.pod("09:00", gpus=0, index=1, pod="train-worker-0", role="worker"),
        early.pod("09:00", "10:00", gpus=2),
        queue_state("default", "11:00", [waiter]),
        mark(on("12:00")),
    ]
    events = [train.submitted(), early.submitted(), train.started("09:00"), early.finished("10:00")]
    warehouse.store(records, [*events, late.submitted()])


def test_the_page_shows_usage_gpus_and_jobs_for_the_time_picked(browser, warehouse):
    store_a_morning(warehouse)
    store_billing(warehouse, {"currency": "EUR", "timezone": "Pacific/Auckland", "prices": [{"gpuHour": 2}]})
    settings = msgspec.convert({"training": {"links": {"dashboardUrl": "https://dash.example"}}}, Settings)
    with running_server(warehouse, settings) as server, open_page(browser, server.url) as page:
        ranking, held = page.locator("#ranking li"), page.locator("#map .gpu:has(i)")
        expect(ranking).to_have_text(["alice12€24.00", f"{MARKUP}2€4.00"])
        expect(page.locator("#chart .column")).to_have_count(3)
        expect(page.locator("#map .gpu")).to_have_count(8)
        expect(held).to_have_count(4)

        page.locator("#waiting summary").click()
        expect(page.locator("#waiting dl")).to_contain_text("gpus, by 4 or more on 1 of the 1 node")
        expect(page.locator("#waiting summary")).to_contain_text(MARKUP)
        page.locator("#training summary").click()
        expect(page.locator("#training a")).to_have_count(2)
        assert "train-master-0" in page.locator("#training a").first.get_attribute("href")
        assert page.locator("main img").count() == 0

        page.locator("#chart .column").first.click()
        expect(page.locator("#moment")).to_have_text("at 2026-03-01 22:30 Pacific/Auckland")
        expect(page.locator("#to")).to_have_value("2026-03-02")
        expect(held).to_have_count(6)
        expect(page.locator("#waiting")).to_contain_text("No job waits")

        page.get_by_role("button", name="Label").click()
        expect(ranking.locator(".name")).to_have_text(["vision", "(none)"])
        page.locator("#to").fill("2026-02-27")
        expect(page.locator("#chart")).to_have_text("No GPU was held in this range.")
        page.locator("#from").fill("2026-03-05")
        expect(page.get_by_role("alert")).to_contain_text("reversed")
        expect(page.locator("main")).to_be_hidden()


def test_the_page_asks_for_the_token(browser, warehouse, monkeypatch):
    monkeypatch.setenv("SLOTSTREAM_HTTP_TOKEN", "correct-horse")
    with running_server(warehouse) as server, open_page(browser, server.url) as page:
        assert "default-src 'none'" in server.ask("/").headers["Content-Security-Policy"]
        page.get_by_label("Token").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("That token was refused.")
        page.get_by_label("Token").fill("correct-horse")
        page.keyboard.press("Enter")
        expect(page.locator("#empty")).to_be_visible()

        store_a_morning(warehouse)
        page.reload()
        expect(page.locator("#figures")).to_contain_text("no price applies")
        assert "correct-horse" not in page.url


def test_with_a_users_token_the_page_shows_others_as_anonymous_load(browser, warehouse):
    store_two_teams(warehouse)
    token, _ = create_token(warehouse, "user", "alice", DAY)
    with running_server(warehouse) as server, open_page(browser, server.url) as page:
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.locator("#scope")).to_have_text("Showing alice")
        expect(page.locator("#ranking li")).to_have_text(["alice4$8.00"])
        expect(page.locator("#map .gpu[title='another job: 1']")).to_have_count(12)
        page.locator("#waiting summary", has_text="ml/small").click()
        expect(page.locator("#waiting dl")).to_contain_text("reserved for another job")
        assert RIVAL not in page.content()
