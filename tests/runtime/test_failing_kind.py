"""A real CRD behind a conversion webhook that is down, under a real `slotstream run`."""

import asyncio
import json
import threading

from click.testing import CliRunner

from streams.cli import slotstream
from streams.engine import Engine
from streams.messages.frames import Frame, Synced
from streams.pipeline.live_settings import LiveSettings
from streams.pipeline.sqlite_store import SqliteStore
from streams.runtime.embedded import EmbeddedTransport
from streams.settings import Settings
from tests.support.servers.kafka import Running
from tests.support.servers.kubernetes import definition, node_of, scheduled_condition
from tests.support.training import job, kubeflow_pods
from tools.stack.manifests import node, pod


def test_a_dead_conversion_webhook_holds_back_only_its_jobs(kube, cli, closed_port, data_folder, tmp_path):
    crd = definition("kubeflow.org/v1", "TFJob")
    [served] = crd["spec"]["versions"]
    crd["spec"]["versions"] = [served | {"storage": False}, served | {"name": "v2", "storage": True}]
    kube.install(crd)
    try:
        training = job("TFJob", {"Worker": 1}, gpus=1)
        training["metadata"] = {"name": training["metadata"]["name"], "namespace": "default"}
        training = kube.create(training)
        webhook = {
            "conversionReviewVersions": ["v1"],
            "clientConfig": {"url": f"https://127.0.0.1:{closed_port}"},
        }
        kube.patch(crd, {"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}})
        kube.create(node("n"))
        plain, worker = kube.create(pod("plain", gpus=1)), pod("worker", gpus=1)
        worker["metadata"]["labels"] = kubeflow_pods(training)[0]["metadata"]["labels"]
        worker = kube.create(worker)
        options = ["--kubeconfig", kube.kubeconfig, "--data", data_folder, "--mode", "bind"]
        with Running("run", options, tmp_path) as run:
            run.wait_until(lambda: node_of(kube, plain) and scheduled_condition(kube, worker))
            assert scheduled_condition(kube, worker)["reason"] == "KindUnavailable"
            status, text = run.get("/readyz")
            assert status == 200 and "warning: tfjobs.kubeflow.org cannot be read" in text
            name = f"default/{training['metadata']['name']}"
            run.wait_until(
                lambda: "tfjobs" in cli("sql", "SELECT * FROM scheduling_events", "-ojson", *options[2:4])
            )
            assert "tfjobs.kubeflow.org" in cli("explain", name, *options[2:4])
            doctor = CliRunner().invoke(slotstream, ["doctor", "-ojson", *map(str, options)])
            failed = [row["check"] for row in json.loads(doctor.stdout) if row["result"] == "failed"]
            assert failed == ["Kind tfjobs.kubeflow.org"]

            kube.patch(crd, {"spec": {"conversion": {"strategy": "None", "webhook": None}}})
            run.wait_until(lambda: node_of(kube, worker))
            assert run.get("/readyz") == (200, "ok\n")
    finally:
        kube.patch(crd, {"spec": {"conversion": {"strategy": "None", "webhook": None}}})
        kube.uninstall(crd["metadata"]["name"])


async def test_the_event_loop_goes_on_during_a_cycle(tmp_path, monkeypatch):
    loop, answered, schedule = asyncio.get_running_loop(), threading.Event(), Engine.schedule

    def wait_for_the_loop(engine):
        loop.call_soon_threadsafe(answered.set)
        assert answered.wait(10)
        return schedule(engine)

    monkeypatch.setattr(Engine, "schedule", wait_for_the_loop)
    with SqliteStore(tmp_path, "test") as store:
        transport = EmbeddedTransport("test", LiveSettings(Settings()), "shadow", store)
        await transport.send(Frame(cluster="test", term=1, sequence=1, time=1, events=[Synced()]))
    assert answered.is_set()
