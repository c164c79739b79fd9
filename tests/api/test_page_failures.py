"""The page while the server, the network or the token fails, and while the history changes."""

import re
import time
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from streams.timestamps import HOUR, MINUTE
from tests.support.job_history import Job, on
from tests.support.servers.browser import card, chromium, figure, go, open_page, refresh, settle
from tests.support.servers.http import running_server
from tests.support.warehouse import mark, node_change


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


def store_job(warehouse, name, gpus):
    job = Job(name, gpus=float(gpus))
    records = [node_change("n1", on("08:00")), job.pod("09:00", gpus=gpus), mark(on("12:00"))]
    warehouse.store(records, [job.submitted(), job.started("09:00")])


def test_it_says_that_the_server_is_away_while_an_input_has_the_focus_and_recovers(browser, warehouse):
    store_job(warehouse, "first", 1)
    with ExitStack() as serving:
        server = serving.enter_context(running_server(warehouse))
        with open_page(browser, server.url, "view=nodes") as page:
            expect(figure(page, "GPUs held")).to_have_text("1 of 8")
            page.get_by_label("Move through time").focus()
            serving.close()
            refresh(page)
            expect(page.get_by_role("alert")).to_have_text(
                re.compile(
                    r"The server cannot be reached\. These figures are from \d{4}-.* UTC\. The page keeps"
                )
            )
            expect(figure(page, "GPUs held")).to_have_text("1 of 8")
            # The figures of the latest time would be wrong under another.
            go(page, "view=nodes&at=2026-03-01T10:00:00Z")
            expect(page.locator("main")).to_be_empty()

            store_job(warehouse, "second", 2)
            serving.enter_context(running_server(warehouse, listen=server.url.removeprefix("http://")))
            page.clock.fast_forward(5_000)
            expect(figure(page, "GPUs held")).to_have_text("3 of 8")
            expect(page.get_by_role("alert")).to_have_count(0)


def test_a_request_that_hangs_or_fails_is_named_and_tried_again(browser, warehouse):
    store_job(warehouse, "first", 1)
    faults = {
        "did not answer within 30 s": lambda _: page.clock.fast_forward(30_000),
        "cannot be reached": lambda route: route.abort("connectionreset"),
        "is away: status 502": lambda route: route.fulfill(status=502, body="<h1>Bad gateway</h1>"),
        "If a proxy signs you in": lambda route: route.fulfill(body="<h1>Sign in</h1>"),
        "too much memory": lambda route: route.fulfill(
            status=500, json={"error": {"error": "too much memory"}}
        ),
    }
    with running_server(warehouse) as server, open_page(browser, server.url) as page:
        expect(page.get_by_role("link", name="ml/first")).to_be_visible()
        for message, fault in faults.items():
            page.route("**/jobs/search?*", fault)
            refresh(page)
            expect(page.get_by_role("alert")).to_contain_text(message)
            expect(page.get_by_role("link", name="ml/first")).to_be_visible()
            page.unroute("**/jobs/search?*")
            refresh(page)
            expect(page.get_by_role("alert")).to_have_count(0)

        go(page, "view=costs")
        page.route("**/usage/csv?*", lambda route: route.abort())
        page.get_by_role("button", name="CSV by day").click()
        expect(card(page, "Use by user").get_by_role("alert")).to_have_text("The server cannot be reached.")


def test_a_slow_report_is_given_longer_each_time(browser, warehouse):
    store_job(warehouse, "first", 1)
    with running_server(warehouse) as server, open_page(browser, server.url, "view=nodes") as page:
        settle(page)
        page.route("**/nodes/map?*", lambda _: None)
        for seconds in (30, 60):
            with page.expect_request("**/nodes/map?*"):
                refresh(page)
            page.clock.fast_forward(seconds * 1000)
            expect(page.get_by_role("alert")).to_contain_text(f"within {seconds} s")


def test_a_request_for_a_view_that_was_left_is_given_up(browser, warehouse):
    store_job(warehouse, "first", 1)
    with running_server(warehouse) as server, open_page(browser, server.url, "view=nodes") as page:
        settle(page)
        page.route("**/nodes/map?at=*", lambda _: None)
        with page.expect_request("**/nodes/map?at=*"):
            page.evaluate("location.hash = 'view=nodes&at=2026-03-01T08:30:00Z'")
        with page.expect_event("requestfailed"):
            go(page, "view=nodes&q=n1")
        expect(figure(page, "GPUs held")).to_have_text("1 of 8")
        expect(page.get_by_role("alert")).to_have_count(0)


def test_a_refresh_keeps_the_focus_and_half_typed_input(browser, warehouse):
    store_job(warehouse, "first", 2)
    for name in ("second", "third", "three"):
        store_job(warehouse, name, 1)
    with running_server(warehouse) as server, open_page(browser, server.url, locale="en-US") as page:
        # As in a browser that cannot move an element with its focus.
        page.add_init_script("delete Element.prototype.moveBefore")
        page.reload()
        moving = page.get_by_role("link", name="ml/first")
        moving.focus()
        store_job(warehouse, "larger", 4)
        warehouse.store([], [Job("first").finished("11:00")])
        refresh(page)
        expect(page.locator("tbody th")).to_have_text(
            [f"ml/{name}" for name in ("larger", "second", "third", "three", "first")]
        )
        expect(moving).to_be_focused()

        moment = page.get_by_label("At", exact=True)
        moment.focus()
        page.keyboard.type("030120")
        warehouse.store([mark(on("13:00"))])
        refresh(page)
        expect(page.locator("tbody tr").first).to_contain_text("16.00")
        page.keyboard.type("26")
        expect(moment).to_have_value("2026-03-01T12:00")


def test_it_says_when_a_watched_cluster_has_fallen_silent(browser, warehouse):
    now = time.time_ns() // 10**6
    warehouse.store([mark(now - 3 * HOUR, "silent", live=True), mark(now - MINUTE, "heard", live=True)])
    warehouse.store([mark(on("12:00"), "replayed")])
    with running_server(warehouse) as server, open_page(browser, server.url) as page:
        # The reader's own clock is wrong.
        page.clock.set_system_time("2020-01-01T00:00:00Z")
        page.reload()
        expect(page.get_by_role("status").locator("p")).to_have_text(
            [re.compile(r"Cluster silent was last heard from 3\.0 h ago\. Its figures end at .*")]
        )


def test_it_asks_for_the_token_and_again_once_that_is_refused(browser, warehouse, monkeypatch):
    monkeypatch.setenv("SLOTSTREAM_HTTP_TOKEN", "correct-horse")
    with running_server(warehouse) as server, open_page(browser, server.url, "view=costs") as page:
        policy = server.ask("/").headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
        page.get_by_label("Token").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("That token was refused.")
        page.get_by_label("Token").fill("correct-horse")
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="Nothing is stored yet")).to_be_visible()

        store_job(warehouse, "first", 1)
        refresh(page)
        expect(page.locator(".figures")).to_contain_text("no price applies")
        assert "correct-horse" not in page.url

        page.evaluate("sessionStorage.setItem('token', 'revoked')")
        refresh(page)
        expect(page.get_by_label("Token")).to_be_visible()
        expect(page.locator(".figures")).to_have_count(0)
