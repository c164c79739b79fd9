import asyncio
import json
import re
import time

import pytest
from click.testing import CliRunner

from streams.cli import slotstream
from streams.messages.records import DeadLetter
from tests.support.servers.helm import installed, of_kind
from tests.support.servers.kubernetes import definition
from tests.support.warehouse import mark, node_change
from tools.stack.devices import device_class, gpu_slice
from tools.stack.manifests import VOLCANO, manifest, volcano_definitions
from tools.stack.processes import wait_until


def doctor(*arguments):
    """Each check's result and detail, and whether the command failed."""
    result = CliRunner().invoke(slotstream, ["doctor", "-o", "json", *map(str, arguments)])
    findings = {row["check"]: (row["result"], row["detail"]) for row in json.loads(result.stdout)}
    assert bool(result.exit_code) == any(verdict == "failed" for verdict, _ in findings.values())
    return findings


def test_permissions_are_judged_by_the_mode_asked_for(kube, tmp_path):
    with installed(kube, tmp_path, mode="shadow") as (_, kubeconfig):
        options = ("--kubeconfig", kubeconfig, "--data", tmp_path / "new")
        wait_until(lambda: doctor(*options)["Mode shadow"][0] == "ok", "the roles to take effect")
        watching, binding = doctor(*options), doctor(*options, "--mode", "bind")

    assert watching["Kubernetes"][1].startswith("v1.")
    assert [watching[f"Mode {mode}"][0] for mode in ("observe", "shadow", "bind")] == ["ok", "ok", "note"]
    verdict, detail = binding["Mode bind"]
    assert verdict == "failed"
    assert "create pods/binding" in detail
    assert "update leases.coordination.k8s.io in kube-system" in detail
    assert watching["History"][0] == "note"
    assert not (tmp_path / "new").exists()


def test_dra_devices_are_counted_and_the_right_to_allocate_them_is_checked(kube, tmp_path):
    options = ("--data", tmp_path, "--mode", "bind", "--kubeconfig")
    assert "DRA" not in doctor(*options, kube.kubeconfig)
    published = kube.create(gpu_slice("n", 4))
    assert "there is no DeviceClass" in doctor(*options, kube.kubeconfig)["DRA"][1]
    kube.create(device_class())
    assert doctor(*options, kube.kubeconfig)["DRA"] == ("ok", "4 devices of gpu.nvidia.com")
    kube.patch(published, {"spec": {"pool": {"resourceSliceCount": 2}}})
    assert "missing from the pool gpu.nvidia.com/n" in doctor(*options, kube.kubeconfig)["DRA"][1]
    with installed(kube, tmp_path, mode="shadow") as (_, kubeconfig):
        verdict, detail = wait_until(
            lambda: doctor(*options, kubeconfig).get("DRA"), "the roles to take effect"
        )
    assert verdict == "failed" and "patch resourceclaims.resource.k8s.io/status" in detail


def test_missing_queues_are_a_warning_only_beside_volcanos_controller(kube, tmp_path):
    options = ("--kubeconfig", kube.kubeconfig, "--data", tmp_path, "--mode", "bind")
    jobs = definition("batch.volcano.sh/v1alpha1", "Job")
    kube.install(*volcano_definitions())
    assert "Volcano" not in doctor(*options)

    kube.install(jobs)
    try:
        verdict, detail = doctor(*options)["Volcano"]
        assert verdict == "warning" and "root and default are missing" in detail
        for name in ("root", "default"):
            kube.create(manifest(VOLCANO, "Queue", name, spec={"weight": 1}))
        assert "Volcano" not in doctor(*options)
    finally:
        kube.uninstall(jobs["metadata"]["name"])


@pytest.mark.parametrize(("error", "verdict", "words"), [(0, "ok", "agrees"), (600, "warning", "s ahead of")])
def test_the_clock_is_compared_with_the_api_servers(kube, tmp_path, monkeypatch, error, verdict, words):
    true_time = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: true_time() + error * 10**9)
    result, detail = doctor("--kubeconfig", kube.kubeconfig, "--data", tmp_path)["Clock"]

    assert result == verdict and words in detail


def test_every_broken_connection_is_reported_in_one_run(tmp_path, closed_port, monkeypatch):
    address = f"127.0.0.1:{closed_port}"
    monkeypatch.setenv("SLOTSTREAM_PROMETHEUS", f"http://{address}")
    findings = doctor(
        "--kubeconfig", tmp_path / "absent", "--kafka", address, "--clickhouse", f"http://u:hunter2@{address}"
    )
    assert "there is no kubeconfig" in findings["Kubernetes"][1]
    for check in ("Kafka", "History", "Prometheus"):
        assert findings[check][0] == "failed"
        assert address in findings[check][1]
    assert "hunter2" not in str(findings)


def test_a_stale_cluster_and_dead_letters_are_warnings(warehouse, data_folder, tmp_path):
    marks = [
        mark("2024-01-01", "stale", True),
        mark(int(time.time() * 1000), "fresh", True),
        mark("2024-01-01", "old"),
    ]
    warehouse.store([*marks, DeadLetter(cluster="fresh", place="line 1", cause="unreadable")])
    findings = doctor("--data", data_folder, "--kubeconfig", tmp_path / "absent")
    checks = ("History", "Cluster stale", "Cluster fresh", "Cluster old", "Dead letters")
    assert [findings[check][0] for check in checks] == ["ok", "warning", "ok", "ok", "warning"]


def test_only_the_present_doubts_about_nodes_are_reported(warehouse, data_folder, tmp_path):
    doubts = {name: {"warnings": [f"{name} disagrees"]} for name in ("mended", "wrong")}
    changes = [node_change(name, "2024-01-01", gpu_details=details) for name, details in doubts.items()]
    warehouse.store([*changes, node_change("mended", "2024-01-02"), mark("2024-01-03")])
    findings = doctor("--data", data_folder, "--kubeconfig", tmp_path / "absent")
    assert findings["GPU nodes"] == ("warning", "node wrong of cluster test: wrong disagrees")


@pytest.mark.parametrize("created", [False, True])
def test_kafka_is_inspected_and_no_topic_is_created(kafka, created):
    async def create_topics():
        async with kafka.client():
            pass

    if created:
        asyncio.run(create_topics())
    for _ in range(2):
        findings = doctor("--role", "worker", *kafka.options())
        assert [verdict for verdict, _ in findings.values()] == ["ok", "ok", "ok" if created else "note"]


def test_the_admission_policy_is_ok_only_while_it_denies_and_covers_everything(kube, tmp_path):
    def submitters(*options):
        verdict, detail = doctor("--kubeconfig", kube.kubeconfig, "--data", tmp_path, *options)["Submitters"]
        return f"{verdict}: {detail}"

    config = tmp_path / "config.yaml"
    config.write_text("accounting: {userKeys: [example.com/owner]}")
    assert submitters().startswith("note: no admission policy")
    with installed(kube, tmp_path):
        assert submitters().startswith("note: the admission policy only warns")
    # A namespace that no other test has, since a server goes on denying for a second after the policy has gone.
    with installed(kube, tmp_path, submitters={"action": "deny", "namespaces": ["checked"]}) as (objects, _):
        [policy], [binding] = (of_kind(objects, f"ValidatingAdmissionPolicy{end}") for end in ("", "Binding"))
        assert re.fullmatch("ok: .* since .*; not in kube-system, gpu-system; only in checked", submitters())
        assert re.match("warning: .* not check example.com/owner", submitters("--config", config))
        kube.patch(binding, {"spec": {"validationActions": ["Deny"]}})
        assert re.match("warning: .* was edited", submitters())
        rules = [
            rule
            for rule in policy["spec"]["matchConstraints"]["resourceRules"]
            if rule["apiGroups"] != ["batch"]
        ]
        kube.patch(policy, {"spec": {"matchConstraints": {"resourceRules": rules}}})
        assert re.match("warning: .* not check Job, CronJob:", submitters())
        kube.delete(policy)
        assert re.match("warning: .* is missing", submitters())
