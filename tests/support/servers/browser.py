"""Headless Chromium on one local server."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright


@contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("no browser: install chromium")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program, args=["--disable-gpu", "--disable-quic"]
        )
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def open_page(browser, url, address="", **options):
    """Fails at its end if a script failed, the page's policy blocked something, or a request went elsewhere.

    The page's clock runs as usual, and `page.clock` can move it on.
    """
    faults = []
    with browser.new_context(**{"viewport": {"width": 1400, "height": 1000}} | options) as context:
        context.set_default_timeout(60_000)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda entry: "Failed to load" in entry.text or faults.append(entry.text))
        page.on(
            "request",
            lambda request: request.url.startswith((url, f"blob:{url}")) or faults.append(request.url),
        )
        page.clock.install()
        page.goto(f"{url}/#{address}")
        yield page
    assert not faults, faults


def settle(page):
    """Wait until the view that the address names has been loaded, or has failed."""
    page.evaluate("new Promise(requestAnimationFrame)")
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")


def go(page, address):
    page.evaluate(
        """(hash) => new Promise((done) => {
            addEventListener("hashchange", () => done(), { once: true });
            location.hash = hash;
        })""",
        address,
    )
    settle(page)


def refresh(page):
    """Let time pass until the page asks again, which is after 30 s unless the machine is slow."""
    page.clock.fast_forward(120_000)


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def figure(page, title):
    return page.locator(".figures").get_by_role("group", name=title, exact=True).locator("strong")


def table(place):
    """The rows of the table in a card, each as its cells' first lines by their headings."""
    return place.locator("table").evaluate(
        """(table) => {
            const [titles, ...rows] = [...table.rows].map((row) => [...row.cells].map((cell) => cell.innerText));
            return rows.map((row) => Object.fromEntries(row.map((text, n) => [titles[n], text.split("\\n")[0]])));
        }"""
    )
