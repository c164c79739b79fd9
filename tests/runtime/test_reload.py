"""A configuration file that changes under a running process."""

import asyncio
import json
import re
import uuid
from contextlib import ExitStack, suppress

import pytest
import yaml

from streams.connector import KubeClient
from streams.errors import InvalidInputError
from streams.runtime import reloader
from streams.runtime.config_file import ConfigFile
from tests.support.connector import running
from tests.support.servers.kafka import Running, eventually
from tests.support.servers.webhook import SECRET, receiver
from tools.stack.kubelets import Kubelets
from tools.stack.manifests import node, pod

WHOLE = """\
# The teams.
scheduling:
  minRunTime: 10m
  queues:
    - name: vision
      guarantee:
        gpus: 16
    - name: speech
      guarantee:
        gpus: 32
"""


def changed(old, new):
    file = ConfigFile.parse("config.yaml", new.encode())
    file.check_is_whole(ConfigFile.parse("config.yaml", old.encode()))
    return file.settings


@pytest.mark.parametrize("text", [WHOLE, WHOLE + "...\n", json.dumps(yaml.safe_load(WHOLE))])
def test_no_first_part_of_an_edited_file_is_taken_for_the_whole(text):
    edited = text.replace("16", "24")
    wanted = changed(text, edited)
    for length in range(len(edited)):
        with suppress(InvalidInputError):
            assert changed(text, edited[:length]) == wanted


def test_removing_the_last_queue_takes_an_end_mark_and_any_other_does_not():
    first, second = WHOLE.index("    - name: vision"), WHOLE.index("    - name: speech")
    assert [each.name for each in changed(WHOLE, WHOLE[:first] + WHOLE[second:]).scheduling.queues] == [
        "speech"
    ]
    with pytest.raises(InvalidInputError, match=r"lacks scheduling.queues\[1\].*end it with the line `...`"):
        changed(WHOLE, WHOLE[:second])
    assert len(changed(WHOLE, WHOLE[:second] + "...\n").scheduling.queues) == 1
    with pytest.raises(InvalidInputError, match="lost its `scheduling` section"):
        changed(WHOLE, "log: {format: json}\n...\n")
    assert changed(WHOLE, "scheduling: {}\n...\n").scheduling.queues == ()


def swap_in(folder, text):
    """Replace the file as the kubelet does in a ConfigMap's volume."""
    (version := folder / f"..{uuid.uuid4()}").mkdir()
    (version / "config.yaml").write_text(text)
    (folder / "..next").symlink_to(version.name)
    (folder / "..next").rename(folder / "..data")
    if not (path := folder / "config.yaml").is_symlink():
        path.symlink_to("..data/config.yaml")
    return path


async def test_what_cannot_change_is_named_and_the_rest_takes_effect(tmp_path, monkeypatch):
    monkeypatch.setattr(reloader, "POLL_SECONDS", 0.01)
    path = swap_in(tmp_path, WHOLE)
    watcher = reloader.Reloader(ConfigFile.parse(path, path.read_bytes()))

    async def warns(text):
        await eventually(lambda: asyncio.to_thread(lambda: re.search(text, " ".join(watcher.warnings()))), 10)

    async with running(watcher.run()):
        swap_in(tmp_path, WHOLE.replace("10m", "20m\n  schedulerNames: [x]") + "gpus: {drivers: []}\n")
        await warns("^changes to gpus, scheduling.schedulerNames take effect only at a restart")
        settings = watcher.live.current
        assert (settings.scheduling.min_run_time, settings.scheduling.scheduler_names) == (
            "20m",
            ("slotstream",),
        )
        assert settings.gpus.drivers
        (tmp_path / "..data").unlink()
        await warns("was refused")
        assert watcher.live.current is settings
        swap_in(tmp_path, WHOLE + "...\n")
        await warns("^$")


@pytest.mark.parametrize("over_kafka", [False, True])
async def test_a_quota_is_raised_while_it_runs_and_stays_through_a_bad_file_and_a_kill(
    over_kafka, request, kube, cli, data_folder, tmp_path
):
    kafka = request.getfixturevalue("kafka") if over_kafka else None
    fixed = {"kubernetes": {"leaseDuration": "3s"}}
    options = ["--kubeconfig", kube.kubeconfig, "--mode", "bind", "--data", data_folder]
    if kafka:
        fixed["kafka"] = {"prefix": kafka.prefix, "partitions": 1, "sessionTimeout": "3s"}
        options += ["--kafka", kafka.server.address]
    (folder := tmp_path / "mounted").mkdir()

    def configure(gpus=None, **sections):
        policy = (
            {"scheduling": {"queues": [{"name": "default", "capability": {"gpus": gpus}}]}} if gpus else {}
        )
        return swap_in(folder, yaml.safe_dump(fixed | policy | sections, explicit_end=True))

    def until(probe):
        return eventually(lambda: asyncio.to_thread(probe), 120)

    def is_bound(name):
        return "nodeName" in kube.get(pod(name))["spec"]

    def report(*words):
        return json.loads(cli(*words, "--data", data_folder, "-o", "json"))

    def posted(kind):
        return [each["subject"] for each in hook.accepted if each["type"] == f"slotstream.job.{kind}"]

    for each in node("n0", 16), pod("old", 1, nodeName="n0"), pod("first", 4):
        kube.create(each)
    async with KubeClient(kube.kubeconfig) as client, running(Kubelets(client).run()):
        with ExitStack() as held:
            hook = held.enter_context(receiver())
            webhook = {"name": "ops", "urlVariable": "HOOK", "types": ["started", "waiting"]}
            fixed["notifications"] = {"webhooks": [webhook]}
            variables = {"HOOK": hook.url, "no_proxy": "127.0.0.1"}
            process = held.enter_context(
                Running("run", [*options, "--config", configure(2)], tmp_path, variables)
            )
            await until(
                lambda: report("events", "--type", "waiting") if process.get("/readyz")[0] == 200 else []
            )

            hook.otherwise = 503
            configure(8, billing={"prices": [{"gpuHour": 3}]})
            await until(lambda: is_bound("first") and len(report("config", "history")) == 2)
            assert report("billing", "history")[-1]["billing"]["prices"][0]["gpuHour"] == 3
            shown = report("config", "show")
            assert shown["scheduling"]["queues"][0]["capability"] == {"gpus": 8}

            configure()
            await until(lambda: "file was refused" in process.get("/readyz")[1])
            assert process.get("/readyz")[0] == 200
            assert "slotstream_config_refused 1.0" in process.get("/metrics")[1]
            log = process.log.read_text()
            assert "queues[default].capability.gpus: 2 -> 8" in log and "lost its `scheduling` section" in log

            process.kill()
            hook.otherwise = 200
            kube.create(pod("over", 4))
            kube.create(pod("fits", 3))
            process.start()
            await until(lambda: {"default/first", "default/fits"} <= set(posted("started")))
            await until(lambda: "default/over" in posted("waiting"))
            assert (
                not is_bound("over")
                and "version 2 of the scheduling policy stays" in process.get("/readyz")[1]
            )
            assert [each["changes"] for each in report("config", "history")][1:] == [
                ["queues[default].capability.gpus: 2 -> 8"]
            ]
            assert await asyncio.to_thread(process.stop) == 0
    stored = [
        record.value or b""
        for topic in ("cluster-events", "objects", "ledger")
        if kafka
        for record in await kafka.records(topic)
    ]
    assert SECRET not in f"{log}{process.log.read_text()}{shown}{stored}"
