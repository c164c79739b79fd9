"""The page of a `slotstream run` on a real API server, through a crash of that process."""

import json
from contextlib import suppress

from playwright.sync_api import expect

from tests.support.servers.browser import card, chromium, figure, go, open_page, refresh
from tests.support.servers.kafka import Running
from tools.stack.manifests import node, pod


def until_shown(page, scheduler, found):
    """Let the page refresh itself until it shows something."""

    def is_shown():
        refresh(page)
        with suppress(AssertionError):
            expect(found).to_be_visible(timeout=2000)
        return found.is_visible()

    scheduler.wait_until(is_shown, f"the page to show {found}")


def test_the_page_follows_a_cluster_and_outlasts_a_crash_of_its_server(kube, tmp_path, cli):
    kube.create(node("gpu-1"))
    first = kube.create(pod("first", 6))
    options = ["--mode", "bind", "--kubeconfig", kube.kubeconfig, "--data", tmp_path / "data"]
    # The process that follows a crash waits for the Lease.
    (tmp_path / "config.json").write_text(json.dumps({"kubernetes": {"leaseDuration": "3s"}}))
    options += ["--config", tmp_path / "config.json"]
    with Running("scheduler", options, tmp_path) as scheduler, chromium() as browser:
        scheduler.wait_until_ready()
        with open_page(browser, scheduler.url, "view=nodes") as page:
            until_shown(page, scheduler, page.get_by_role("button", name="GPU 5: default/first"))
            kube.create(pod("second", 4))
            go(page, "view=queues")
            until_shown(page, scheduler, card(page, "Who waits").get_by_text("NotEnoughResources"))
            expect(page.get_by_role("status")).to_have_count(0)

            page.get_by_role("link", name="default/second").click()
            expect(page.locator("dl")).to_contain_text("waiting; submitted")
            scheduler.kill()
            refresh(page)
            expect(page.get_by_role("alert")).to_contain_text("cannot be reached. These figures are from")

            kube.delete(first)
            scheduler.start()
            until_shown(page, scheduler, page.locator("dl").get_by_text("running with 1 pod on gpu-1"))
            expect(page.get_by_role("alert")).to_have_count(0)
            expect(page.locator(".steps .tag")).to_contain_text(["Submitted", "Waiting", "Placed"])

            go(page, "view=nodes")
            [listed] = json.loads(cli("top", "node", "-o", "json", "--server", scheduler.url))[
                "gpuExclusiveNodes"
            ]
            expect(figure(page, "GPUs held")).to_have_text(f"{listed['allocatedGPUs']:g} of 8")
            assert listed["allocatedGPUs"] == 4
        assert scheduler.stop() == 0
