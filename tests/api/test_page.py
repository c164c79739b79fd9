"""The views in a browser, on a morning of the real scheduler (cluster `test`) and a day made by hand (`lab`)."""

import json
import re
import shutil
from contextlib import contextmanager
from hashlib import sha256
from importlib.resources import files
from urllib.parse import quote

import msgspec
import pytest
from playwright.sync_api import expect

from streams.access.tokens import create_token
from streams.settings import Settings
from streams.timestamps import DAY
from streams.warehouse import open_warehouse
from tests.support.lab_day import MARKUP, MODELS, SHORT_JOBS, USERS, store_lab_day
from tests.support.servers.browser import card, chromium, figure, go, open_page, refresh, settle, table
from tests.support.servers.http import running_server
from tests.support.two_teams import BILLING, RIVAL, store_two_teams
from tests.support.warehouse import store_billing

DAYS = ("--from", "2026-03-01", "--to", "2026-03-03")
IN_DAYS = "from=2026-03-01&to=2026-03-03"
EVERY_VIEW = [
    *(f"view={name}" for name in ("jobs", "queues", "costs", "waste", "nodes")),
    "view=job&job=ml/victim",
    "view=invoice&month=2026-03",
]


@pytest.fixture(scope="module")
def folder(_migrated_folder, tmp_path_factory):
    return shutil.copytree(_migrated_folder, tmp_path_factory.mktemp("page") / "data", symlinks=True)


@pytest.fixture(scope="module")
def history(folder):
    with open_warehouse(folder, None, Settings(), write=True) as warehouse:
        store_two_teams(warehouse)
        store_lab_day(warehouse)
        store_billing(warehouse, BILLING | {"currency": "EUR", "timezone": "Asia/Tokyo"})
        yield warehouse


@pytest.fixture(scope="module")
def visit(history):
    """Opens an address as an administrator, or with a team's token."""
    settings = msgspec.convert({"training": {"links": {"dashboardUrl": "https://dash.example"}}}, Settings)
    tokens = {
        role: create_token(history, role, name, DAY)[0] for role, name in [("admin", ""), ("team", "vision")]
    }
    with running_server(history, settings) as server, chromium() as browser:

        @contextmanager
        def opened(address, role="admin", **options):
            with open_page(browser, server.url, address, **options) as page:
                page.get_by_label("Token").fill(tokens[role])
                page.keyboard.press("Enter")
                expect(page.get_by_label("Token")).to_be_hidden()
                settle(page)
                yield page

        yield opened


@pytest.fixture
def printed(cli, folder):
    return lambda *words: json.loads(cli(*words, "-o", "json", "--data", folder))


def hours(value):
    return f"{value:,.2f}"


def euros(value):
    return "–" if value is None else f"€{float(value):,.2f}"  # noqa: RUF001


def saved(page, button):
    with page.expect_download() as download:
        button.click()
    return download.value.path().read_text()


def test_a_job_that_ended_long_ago_is_found_and_shows_its_cost_timeline_pods_and_logs(visit):
    with visit("cluster=lab") as page:
        expect(card(page, "Jobs")).to_contain_text(f"{SHORT_JOBS + 3} jobs")
        names = [row["Job"] for row in table(card(page, "Jobs"))]
        for _ in range(2):
            page.get_by_role("button", name="Next").click()
            settle(page)
            names += [row["Job"] for row in table(card(page, "Jobs"))]
        assert (len(set(names)), names[-1]) == (SHORT_JOBS + 3, "ml/train")

        page.get_by_label("Search by name").fill("RAIN")
        expect(page.locator("tbody tr")).to_have_count(1)
        assert table(card(page, "Jobs"))[0]["Cost"] == "€48.00"
        page.get_by_role("link", name="ml/train").click()
        expect(figure(page, "Cost")).to_have_text("€48.00")
        expect(figure(page, "Utilization")).to_have_text("70%")
        expect(card(page, "GPU utilization").locator(".column")).to_have_count(60)
        expect(card(page, "Timeline").locator(".legend > span")).to_have_text(
            ["Waited: limit, 1.0 h", "Ran, 3.0 h", "Waited: reserved, 1.0 h"]
        )
        expect(page.locator(".steps li", has_text="Evicted")).to_contain_text("12:00:00")
        assert [(row["Node"], row["State"]) for row in table(card(page, "Pods"))] == [
            *[("n2", "Preempted")] * 2,
            *[("n2", "Succeeded")] * 2,
        ]
        link = card(page, "Pods").locator("a[target]").first.get_attribute("href")
        assert link.startswith("https://dash.example") and "train-master-0" in link

        go(page, "view=job&job=ml/victim")
        page.get_by_role("link", name="Open rival-ns/rival-urgent").click()
        expect(page.locator("dl")).to_contain_text("of rival-user")


def test_the_figures_of_jobs_queues_and_nodes_are_the_command_lines(visit, printed):
    with visit("cluster=test") as page:
        listed = printed("top", "job", "--cluster", "test", "--finished", 100)
        costs = {row["key"]: row["cost"] for row in printed("usage", "--cluster", "test", "--by", "job")}
        names = [f"{job['namespace']}/{job['job']}" for job in listed]
        assert len(names) > 5
        assert {row["Job"]: (row["GPU-hours"], row["Cost"]) for row in table(card(page, "Jobs"))} == {
            name: (hours(job["gpuHours"]), euros(costs.get(name)))
            for name, job in zip(names, listed, strict=True)
        }

        go(page, "view=queues&cluster=test")
        titles = ("Queue", "In use", "Share", "Running", "Waiting")
        assert [[row[title] for title in titles] for row in table(card(page, "Queues"))] == [
            [
                each["queue"],
                *(f"{each[name].get('gpus', 0):g}" for name in ("allocated", "deserved")),
                *(str(each[name]) for name in ("runningJobs", "waitingJobs")),
            ]
            for each in printed("top", "queue", "--cluster", "test")
        ]
        waiting = {name for name, job in zip(names, listed, strict=True) if job["state"] == "waiting"}
        assert {row["Job"] for row in table(card(page, "Who waits"))} == waiting

        page.get_by_role("button", name="Show the waits").click()
        settle(page)
        assert [(row["Queue"], row["Jobs"]) for row in table(card(page, "Past waits"))[:-1]] == [
            (row["key"], str(row["jobs"])) for row in printed("usage", "--waits", "--cluster", "test")
        ]

        go(page, "view=nodes")
        nodes = printed("top", "node")["gpuExclusiveNodes"]
        held, total, free = (
            sum(each[f"{n}GPUs"] for each in nodes) for n in ("allocated", "total", "available")
        )
        expect(figure(page, "GPUs held")).to_have_text(f"{held:g} of {total:g}")
        expect(figure(page, "Available")).to_have_text(f"{free:g}")
        expect(page.locator(".gpu:has(i)")).to_have_count(held)


def test_the_figures_and_files_of_costs_waste_and_invoices_are_the_command_lines(visit, printed, cli, folder):
    def shown(title, key):
        *rows, total = table(card(page, title))
        return {row[key].lower().replace(" ", "-"): (row["GPU-hours"], row["Cost"]) for row in rows}, total[
            "Cost"
        ]

    def expected(rows):
        figures = {row["key"]: (hours(row["gpuHours"]), euros(row["cost"])) for row in rows}
        return figures, euros(sum(row["cost"] or 0 for row in rows))

    with visit(f"view=costs&by=team&{IN_DAYS}") as page:
        assert shown("Use by team", "Team") == expected(printed("usage", "--by", "team", *DAYS))
        button = card(page, "Use by team").get_by_role("button", name="CSV", exact=True)
        assert saved(page, button) == cli("usage", "--by", "team", *DAYS, "-o", "csv", "--data", folder)

        go(page, f"view=waste&{IN_DAYS}")
        assert shown("Capacity by cause", "Cause") == expected(printed("waste", *DAYS))
        assert saved(page, page.get_by_role("button", name="CSV")) == cli(
            "waste", *DAYS, "-o", "csv", "--data", folder
        )
        # Each bar is all the capacity: 16 GPUs at 2 euros.
        page.locator(".chart .column").nth(4).hover()
        expect(page.locator(".tip strong")).to_have_text(["2026-03-01 13:00", "€32"])
        page.get_by_role("button", name="Show its report").click()
        [row], [verdict] = table(card(page, "Shadow mode")), printed("shadow", "report", *DAYS)
        assert (row["Verdict"], row["Cost"]) == ("Evicted", euros(verdict["cost"]))
        go(page, "view=waste&cluster=test")
        expect(card(page, "Shadow mode")).to_have_count(0)

        go(page, "view=costs")
        card(page, "Invoices").get_by_role("link", name="2026-03").click()
        invoice = printed("invoice", "show", "2026-03")
        expect(figure(page, "Total")).to_have_text(euros(invoice["total"]))
        amounts = [row["Amount"] for row in table(card(page, "Lines"))][:-1]
        assert amounts == [euros(line["amount"]) for line in invoice["lines"]]
        assert invoice["total"] in saved(page, page.get_by_role("button", name="HTML"))


def test_costs_show_gaps_estimates_and_every_value_in_a_colour_that_stays(visit):
    def color_of(user):
        return page.locator("tbody tr", has_text=user).locator(".swatch").get_attribute("style")

    with visit("view=costs&cluster=lab", viewport={"width": 1280, "height": 800}) as page:
        note = "Cluster lab was not watched from 2026-03-01 19:00 Asia/Tokyo to 2026-03-01 19:30 Asia/Tokyo."
        expect(page.get_by_role("note")).to_contain_text(note)
        expect(page.locator(".chart .gap")).to_have_count(1)
        expect(page.locator(".figures")).to_contain_text("0.05 estimated")
        page.get_by_role("button", name="Show more").click()
        expect(card(page, "Use by user").locator("tbody tr")).to_have_count(USERS + 2)
        # The users beyond the ten that have a colour are drawn too: this hour has 2.95 GPU-hours.
        page.locator(".chart .column").nth(3).hover()
        expect(page.locator(".tip strong")).to_have_text(["2026-03-01 16:00", "€5.90"])

        second = color_of("onerror")
        go(page, "view=costs&cluster=lab&from=2026-03-02&to=2026-03-02")
        assert len(table(card(page, "Use by user"))[:-1]) == 1
        assert color_of("onerror") == second

        page.get_by_role("link", name=MARKUP).click()
        expect(card(page, "Use by job").locator("tbody th")).to_have_text([f"ml/{MARKUP}"])

        go(page, "view=costs&cluster=lab&by=model")
        names = card(page, "Use by model").locator("tbody th")
        assert sorted(names.all_inner_texts()) == sorted(MODELS)
        assert names.evaluate_all("(cells) => cells.every((cell) => cell.scrollWidth <= cell.clientWidth)")


def test_each_narrower_view_of_costs_adds_up_to_the_row_that_opened_it(visit):
    with visit(f"view=costs&by=queue&filter=model%3D{quote(MODELS[1])}&{IN_DAYS}") as page:
        for key in ("queue", "user"):
            row = table(card(page, f"Use by {key}"))[0]
            card(page, f"Use by {key}").locator("tbody a").first.click()
            settle(page)
            assert table(page.locator(".card:has(.chart)"))[-1]["GPU-hours"] == row["GPU-hours"]
        page.get_by_role("link", name="Only queue=").click()
        expect(page.locator(".chip")).to_have_text([re.compile("Only model="), re.compile("Only user=")])


def test_queues_show_borrowing_budgets_and_why_jobs_wait(visit):
    with visit("view=queues&cluster=lab") as page:
        # Its guarantee is of another model than the GPU that it holds.
        [typed] = [row for row in table(card(page, "Queues")) if row["Queue"] == MARKUP]
        assert (typed["Guarantee"], typed["In use"], typed["Borrowed"]) == ("4", "1", "1")
        [budget] = table(card(page, "Budgets"))
        assert (budget["Used"], budget["State"]) == ("30.00 GPU-hours", "Spent: no job starts")
        expect(card(page, "Who waits")).to_contain_text("#1 in default")
        page.get_by_role("link", name="ml/late").click()
        expect(page.locator("dl")).to_contain_text("gpus, by 4 or more on 1 of the 1 node")


def test_nodes_show_faults_and_windows_and_a_gpu_opens_its_job_by_key(visit):
    with visit("view=nodes&cluster=lab") as page:
        expect(page.get_by_role("group", name="n2")).to_contain_text(
            "Maintenance from 2026-03-02 19:00 to 2026-03-02 21:00, by root: firmware"
        )
        expect(page.get_by_role("group", name="n1")).to_contain_text(MODELS[0])
        failed = page.get_by_role("button", name=f"GPU 0: failed, ml/{MARKUP}")
        assert "gradient" in failed.evaluate("(gpu) => getComputedStyle(gpu, '::after').backgroundImage")

        page.get_by_role("button", name="Latest").focus()
        for _ in range(2):
            page.keyboard.press("Tab")
        holders = page.get_by_role("group", name="Holders")
        expect(holders).to_contain_text(f"n1, GPU 0failedml/{MARKUP}")
        page.keyboard.press("ArrowRight")
        expect(holders).to_have_text("n1, GPU 1free")
        page.keyboard.press("ArrowLeft")
        page.keyboard.press("Enter")
        expect(page.locator("dl")).to_contain_text("running with 1 pod on n1")
        expect(page.locator("main")).to_be_focused()

        go(page, "view=costs&cluster=lab")
        page.locator(".chart svg").focus()
        for key in ("Home", "Enter"):
            page.keyboard.press(key)
            settle(page)
        expect(page.get_by_label("At", exact=True)).to_have_value("2026-03-01T11:30")
        expect(page.get_by_role("button", name="ml/train")).to_have_count(8)


def test_typing_is_not_rewritten_and_makes_one_step_behind_back(visit):
    with visit("view=costs&from=2026-03-01&to=2027-01-10", locale="en-US") as page:
        start = page.get_by_label("From")
        start.focus()
        for digit in "12262026":
            page.keyboard.press(digit)
            # Long enough for the page to act on each digit, and to refresh.
            refresh(page)
            settle(page)
        expect(start).to_have_value("2026-12-26")
        expect(page).to_have_url(re.compile("from=2026-12-26"))
        page.go_back()
        expect(start).to_have_value("2026-03-01")

        go(page, "view=nodes&cluster=lab")
        page.get_by_label("At", exact=True).fill("2026-03-01T14:00")
        expect(page).to_have_url(re.compile("at=2026-03-01T05%3A00%3A00Z"))
        expect(figure(page, "GPUs held")).to_have_text("8 of 16")
        page.get_by_label("Move through time").focus()
        for _ in range(3):
            page.keyboard.press("ArrowRight")
            refresh(page)
            settle(page)
        expect(page.get_by_label("At", exact=True)).to_have_value("2026-03-01T14:03")
        page.go_back()
        expect(page.get_by_label("At", exact=True)).to_have_value("2026-03-01T14:00")


def test_a_bad_address_gets_an_error_beside_the_controls(visit):
    cases = {
        "cluster=nope": "No cluster is named nope.",
        "at=noon": "noon",
        "page=0": "0 is not the number of a page.",
        "view=costs&from=soon": "soon is not a date",
        "view=costs&days=-1": "-1 is not a number of days.",
        "view=waste&from=2026-03-05&to=2026-03-01": "reversed",
        "view=job&job=ml/nobody": "no job ml/nobody",
        "view=invoice&month=March": "March",
        "view=nope": "There is no view named nope.",
    }
    with visit("") as page:
        for address, cause in cases.items():
            go(page, address)
            expect(page.get_by_role("alert")).to_contain_text(cause)
            expect(page.locator("main")).to_be_empty()
            expect(page.get_by_role("combobox", name="Cluster")).to_be_visible()
        page.get_by_role("link", name="Start afresh").click()
        expect(card(page, "Jobs")).to_be_visible()

        go(page, "cluster=nope&at=noon")
        page.get_by_role("combobox", name="Cluster").select_option("lab")
        page.get_by_role("button", name="Latest").click()
        expect(page.get_by_role("link", name="ml/late")).to_be_visible()


def test_on_a_phone_every_view_fits_names_stay_text_and_a_tap_opens_a_gpus_job(visit):
    hostile = [f"view=job&job={quote(f'ml/{MARKUP}')}", "view=costs&by=label", "view=costs&by=job"]
    with visit(
        "view=nodes&q=n1", viewport={"width": 360, "height": 740}, has_touch=True, is_mobile=True
    ) as page:
        page.get_by_role("button", name=f"GPU 0: failed, ml/{MARKUP}").tap()
        expect(page.locator("dl")).to_contain_text(f"ml/{MARKUP} (Job) of {MARKUP}")
        for address in EVERY_VIEW + hostile:
            go(page, address)
            expect(page.get_by_role("alert")).to_have_count(0)
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, address
            assert page.locator(".table").evaluate_all(
                "(all) => all.every((t) => t.scrollWidth <= t.clientWidth)"
            )
            assert page.locator("img").count() == 1
            assert MARKUP in page.locator("main").inner_text() or address in EVERY_VIEW[-2:], address


def test_a_teams_token_shows_its_own_use_in_every_view(visit):
    with visit("view=nodes&cluster=test", "team") as page:
        expect(page.locator("#scope")).to_have_text("Showing team vision")
        expect(page.get_by_role("button", name="another job")).to_have_count(10)
        for address in EVERY_VIEW:
            go(page, address)
            expect(page.get_by_role("alert")).to_have_count(0)
            assert RIVAL not in page.content() and "firmware" not in page.content()
        expect(figure(page, "Addressed to")).to_have_text("vision")
        go(page, "view=job&job=ml/victim")
        expect(page.locator(".steps")).to_contain_text("for another job")
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()


def test_the_libraries_are_the_files_that_their_list_names():
    vendor = files("streams.api") / "page" / "vendor"
    listed = re.findall(r"\((\w+)/LICENSE\) \| `.*/(.*)` \| `(\w+)`", (vendor / "README.md").read_text())
    assert {(package, name) for package, name, _ in listed} == {
        (file.parent.name, file.name) for file in vendor.glob("*/*") if file.name != "LICENSE"
    }
    for package, name, digest in listed:
        assert sha256((vendor / package / name).read_bytes()).hexdigest() == digest
        assert (vendor / package / "LICENSE").is_file()
