"""Posting to a real HTTP server on loopback."""

import asyncio
import logging
import time

import aiohttp
import msgspec
import pytest
from msgspec.structs import replace

from streams.errors import InvalidInputError
from streams.messages import events
from streams.messages.base import encode
from streams.notifications import webhook as module
from streams.notifications.kafka_feed import KafkaFeed
from streams.notifications.notifier import Notifier
from streams.notifications.stored_feed import StoredFeed
from streams.notifications.webhook import Webhook
from streams.pipeline.live_settings import LiveSettings
from streams.pipeline.sqlite_store import SqliteStore
from streams.runtime.config_file import ConfigFile
from streams.settings import Settings
from streams.settings.notifications import WebhookSettings
from streams.timestamps import HOUR, MINUTE, format_time
from tests.support.connector import running
from tests.support.schemas import validate
from tests.support.servers.webhook import SECRET, receiver

COMMON = {"cluster": "c", "mode": "bind", "job_uid": "u", "queue": "vision", "user": "ann"}


@pytest.fixture
def server(monkeypatch, caplog):
    monkeypatch.setattr(module, "BACK_OFF", lambda _: 0.01)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    caplog.set_level(logging.DEBUG, "streams")
    with receiver() as server:
        monkeypatch.setenv("HOOK", server.url)
        yield server
    assert not any(SECRET in each.getMessage() for each in caplog.get_records("call"))


def moment(ago=0):
    return format_time(time.time_ns() // 10**6 - ago)


def started(name, ago=0, **fields):
    sizes = {"min_members": 1, "pods": 1, "gpus": 8, "priority": 0}
    data = events.Description(
        **COMMON | fields, **sizes, kind="Pod", workload=name, submitted=moment(ago), started=moment(ago)
    )
    return events.Started(id=name, source="/slotstream/c", subject=f"ml/{name}", time=moment(), data=data)


def preempted(**fields):
    victims = [events.Placement("a-0", "u", "n")]
    data = events.Eviction(**COMMON | fields, victims=victims, beneficiary="rivals/plan", reason="Reclaimed")
    return events.Preempted(id="p", source="/slotstream/c", subject="ml/a", time=moment(), data=data)


async def post(*posted, **settings):
    webhook = Webhook(WebhookSettings("ops", **{"url_variable": "HOOK"} | settings))
    async with aiohttp.ClientSession() as session:
        for event in filter(webhook.takes, posted):
            await webhook.deliver(session, event)
    return webhook


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


async def test_a_cloud_event_arrives_whole_and_once_with_the_token(server, tmp_path):
    (token := tmp_path / "token").write_text("t0ken\n")
    await post(event := started("a"), event, token_file=str(token))
    [(path, headers)] = server.requests
    assert (path, headers["Authorization"]) == (f"/{SECRET}", "Bearer t0ken")
    assert headers.get_content_type() == "application/cloudevents+json"
    assert server.accepted == [msgspec.json.decode(encode(event))]
    validate("scheduling-event", encode(server.accepted[0]))


async def test_in_slack_a_users_text_makes_no_mention_link_or_second_line(server):
    await post(started("a", user="<!channel> <https://example.com|pay> &\n*b*"), format="slack")
    [message] = server.accepted
    assert message["text"].startswith(
        "[c] ml/a started: Pod of &lt;!channel&gt; &lt;https://example.com|pay&gt; &amp;"
    )
    assert not set("<>\n") & set(message["text"]) and message["mrkdwn"] is False


async def test_a_teams_webhook_gets_only_its_own_and_no_other_teams_name(server):
    await post(started("theirs", queue="speech"), preempted(), queues=("vision",))
    await post(preempted())
    assert [each["data"]["for"] for each in server.accepted] == ["", "rivals/plan"]


async def test_a_shadow_eviction_is_posted_only_on_request_and_says_that_it_is_none(server):
    for shadow in False, True:
        await post(preempted(mode="shadow"), format="slack", shadow=shadow)
    await post(started("real", mode="shadow"), format="slack")
    assert ["nothing was done" in each["text"] for each in server.accepted] == [True, False]


async def test_failures_are_retried_in_order_and_only_a_refused_event_is_dropped(server, caplog):
    server.statuses, began = [500, 429, 404, 302, 200, 400], time.monotonic()
    webhook = await post(started("a"), started("poison"), started("b"))
    assert [each["id"] for each in server.accepted] == ["a", "b"]
    assert time.monotonic() - began >= 1, "Retry-After was not respected"
    assert {path for path, _ in server.requests} == {f"/{SECRET}"}
    assert "status 500; trying again" in caplog.text and not webhook.is_failing


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://127.0.0.1:{closed}/{secret}", "cannot reach it (ClientConnectorError)"),
        ("https://127.0.0.1:{open}/{secret}", "cannot reach it (ClientConnectorSSLError)"),
        ("http://127.0.0.1:port/{secret}", "holds no URL"),
        ("{secret}", "holds no URL"),
    ],
)
async def test_an_event_is_given_up_in_time_and_the_log_lacks_the_url(
    server, closed_port, tmp_path, caplog, url, cause
):
    (file := tmp_path / "url").write_text(
        url.format(closed=closed_port, open=server.server_port, secret=SECRET)
    )
    old = started("a", ago=MINUTE - 700)
    webhook = await post(old, url_variable=None, url_file=str(file), give_up_after="1m")
    assert webhook.is_failing and cause in caplog.text


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("url: https://example.com/s3cret", "url is not a known key: did you mean urlFile"),
        ("urlFile: https://example.com/s3cret", "urlFile is a URL, but must be the path of a file"),
        ("urlVariable: https://example.com/s3cret", "must be the name of an environment variable"),
        ("urlFile: /a, types: [finishd]", r"line 3: .*types\[0\] is 'finishd'.*did you mean finished"),
    ],
)
def test_a_mistake_in_a_webhook_is_named_without_its_url(tmp_path, entry, message):
    with pytest.raises(InvalidInputError, match=message) as refusal:
        ConfigFile.parse(tmp_path, f"notifications:\n  webhooks:\n    - {{name: a, {entry}}}".encode())
    assert "s3cret" not in str(refusal.value)


def with_webhooks(**variables):
    webhooks = [{"name": name, "urlVariable": variable} for name, variable in variables.items()]
    return msgspec.convert({"notifications": {"webhooks": webhooks}}, Settings)


async def test_without_kafka_events_wait_for_a_restart_and_a_dead_webhook_holds_up_no_other(server, tmp_path):
    live = LiveSettings(with_webhooks(dead="UNSET", ops="HOOK"))
    with SqliteStore(tmp_path, "c") as store:
        Notifier(live, feed := StoredFeed(store))
        found = [started("before the first start", ago=10 * MINUTE), started("a"), started("b")]
        store.save([("c/Cursor/", b"{}")], [], [], feed.addressed(found))
    with SqliteStore(tmp_path, "c") as store:
        notifier = Notifier(live, feed := StoredFeed(store))
        store.save([], [], [], feed.addressed([started("while it was down", ago=10 * MINUTE)]))
        async with running(notifier.run()):
            await until(lambda: not store.notifications("ops"))
            assert [each["id"] for each in server.accepted] == ["a", "b", "while it was down"]
            assert notifier.warnings() == ["1 of the webhooks cannot be posted to: see the log"]
            live.replace(with_webhooks(dead="HOOK"))
            await until(lambda: len(server.accepted) == 6)
            assert notifier.warnings() == []


async def test_with_kafka_a_webhook_begins_at_the_end_and_goes_on_where_it_stopped(server, kafka):
    live = LiveSettings(with_webhooks(ops="HOOK"))
    async with kafka.client() as client:
        source, group = client.partition_of(client.topics.events, "c"), client.topics.webhook_group("ops")

        async def publish(*published):
            await client.write(source, [(b"c", b"poison"), *((b"c", encode(each)) for each in published)])

        async def committed(offset):
            while await client.committed(group, source) < offset:
                await asyncio.sleep(0.05)

        await publish(started("history"))
        async with running(Notifier(live, KafkaFeed(client)).run()), asyncio.timeout(60):
            await committed(2)
            await publish(started("found by the first list", ago=10 * MINUTE), started("a"))
            await committed(5)
            server.otherwise = 503
            await publish(started("b"))
            await until(lambda: len(server.requests) > 2)
        server.otherwise = 200
        await publish(replace(started("replayed", ago=2 * HOUR), time=moment(2 * HOUR)), started("c"))
        async with running(Notifier(live, KafkaFeed(client)).run()), asyncio.timeout(60):
            await committed(10)
    assert [each["id"] for each in server.accepted] == ["a", "b", "c"]
