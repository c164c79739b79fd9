"""On kube-apiserver with its controllers, one user cannot bill another."""

import json
import time

import pytest
import yaml
from click.testing import CliRunner

from streams.cli import slotstream
from streams.kube.workloads.carriers import CARRIER_KINDS
from streams.kube.workloads.table import NATIVE_GROUP, NATIVE_WORKLOAD, WORKLOAD_KINDS
from streams.timestamps import parse_time
from tests.admission.cluster import (
    ALICE,
    BOB,
    BUILT_IN,
    CASES,
    CONFIG,
    DRIVER,
    SECOND_KEY,
    USER,
    named,
    refusal,
)
from tests.support.servers.kafka import Running
from tools.stack.manifests import manifest, pod
from tools.stack.processes import wait_until

FORGED = [named(BOB, key, part) for key in (USER, SECOND_KEY) for part in ("annotations", "labels")]
every_kind = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


def case_of(kind):
    return next(case for case in CASES if case.kind == kind)


def pod_of(user, name="pod", namespace="denying", **spec):
    return pod(name, namespace=namespace, **named(user), **spec)


def names_in(made):
    return json.dumps([made.get(part) for part in ("spec", "data")]).count(f'"{USER}": "{ALICE}"')


def test_there_is_a_case_for_every_kind_in_the_table():
    tried = {(case.api_version.rpartition("/")[0], case.kind) for case in CASES}
    untried = [row for row in (*WORKLOAD_KINDS, *CARRIER_KINDS) if (row.group, row.kind) not in tried]
    # This server is too old to have them, and lets no CRD into their group. They make no pods.
    assert [(row, row.templates) for row in untried] == [(NATIVE_WORKLOAD, ()), (NATIVE_GROUP, ())]


@every_kind
def test_no_place_in_an_object_takes_another_users_name(cluster, case):
    assert refusal(cluster.alice.attempt(case.make("denying", ALICE))) == ""
    for forged in FORGED:
        for made in case.forgeries("denying", ALICE, forged):
            message = refusal(cluster.alice.attempt(made))
            assert ("no user" in message or "removed" in message) if case.shared else ALICE in message, made
    for made in case.forgeries("stamping", "", named(BOB)):
        assert refusal(cluster.alice.attempt(made)), made
    for made in case.forgeries("denying", ALICE, named(ALICE)):
        assert bool(refusal(cluster.alice.attempt(made))) == case.shared, made


@every_kind
def test_a_missing_name_is_stamped_where_the_server_can_and_refused_elsewhere(cluster, case):
    templates = names_in(case.make("stamping", ALICE))
    stamped = cluster.alice.attempt(case.make("stamping", ""))
    assert (refusal(stamped), names_in(stamped.json())) == ("", templates)
    assert ("say who pays" in refusal(cluster.alice.attempt(case.make("denying", "")))) == bool(templates)


@pytest.mark.parametrize(
    "case", [case for case in CASES if names_in(case.make("", ALICE))], ids=lambda case: case.name
)
def test_a_colleague_cannot_run_his_own_code_under_her_name(cluster, case):
    made = case.make("denying", ALICE)
    made["metadata"]["name"] += "-edited"
    if (case.api_version, case.kind) == ("batch/v1", "Job"):
        # Only a Job's scheduling can be changed, and only while it is suspended.
        made["spec"]["suspend"] = True
        changes = {"template": {"spec": {"nodeSelector": {"pool": "dear"}}}}
    else:
        edited = (
            json.dumps(made["spec"]).replace("example.invalid/train", "his").replace("workflow.name", "his")
        )
        changes = json.loads(edited)
    if case.kind == "TrainJob":
        changes = {"trainer": {"image": "his"}}
    made = cluster.alice.create(made)
    changes = {"spec": changes}

    assert f'would bill "{ALICE}"' in refusal(cluster.bob.attempt_patch(made, changes))
    assert refusal(cluster.alice.attempt_patch(made, changes)) == ""
    # As slotstream's connector does, which is not trusted.
    suspension = {"metadata": {"annotations": {"slotstream/suspended": "1"}}, "spec": {"suspend": True}}
    assert refusal(cluster.bob.attempt_patch(made, suspension)) == ""
    assert refusal(cluster.alice.attempt_patch(made, {"metadata": named(BOB)}))
    cluster.admin.delete(made)


def test_a_colleague_takes_over_with_his_own_name_and_a_plain_replace_keeps_hers(cluster):
    made = case_of("PyTorchJob").make("stamping", "")
    live = cluster.alice.create(made)
    made["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"]
    assert cluster.alice.request("PUT", cluster.alice.path(made), made)["spec"] == live["spec"]

    his = {"spec": case_of("PyTorchJob").make("stamping", BOB)["spec"]}
    assert refusal(cluster.bob.attempt_patch(live, his)) == ""
    del his["spec"]["pytorchReplicaSpecs"]["Master"]
    assert refusal(cluster.bob.attempt_patch(live, his))


def test_a_pod_names_its_creator_for_good(cluster):
    for forged in (*FORGED, named(f"{ALICE}\n{ALICE}")):
        made = pod_of(ALICE)
        for part, values in forged.items():
            made["metadata"][part] |= values
        assert refusal(cluster.alice.attempt(made))
    made = cluster.alice.create(pod_of(ALICE, "waiting"))
    for who in (cluster.alice, cluster.bob, cluster.operator):
        for forged in FORGED:
            binding = manifest("v1", "Binding", "waiting", "denying", target={"name": "a"})
            binding["metadata"] |= forged
            for path in (f"{who.path(made)}/binding", "/api/v1/namespaces/denying/bindings"):
                assert "may name no user" in refusal(who.send("POST", f"{path}?dryRun=All", binding))
        for forged in (*FORGED, {"annotations": {USER: None}}):
            for subresource in ("", "status"):
                assert "cannot be changed" in refusal(
                    who.attempt_patch(made, {"metadata": forged}, subresource)
                )

    [container] = made["spec"]["containers"]
    larger = {part: amounts | {"cpu": "32"} for part, amounts in container["resources"].items()}
    for changes, subresource in (({"image": "his"}, ""), ({"resources": larger}, "resize")):
        patch = {"spec": {"containers": [container | changes]}}
        assert "would bill" in refusal(cluster.bob.attempt_patch(made, patch, subresource))
        assert refusal(cluster.alice.attempt_patch(made, patch, subresource)) == ""
    assert refusal(cluster.bob.attempt_patch(made, {"status": {"phase": "Failed"}}, "status")) == ""
    binding = manifest("v1", "Binding", "waiting", target={"name": "a"})
    assert refusal(cluster.bob.send("POST", f"{cluster.bob.path(made)}/binding?dryRun=All", binding)) == ""


def test_only_a_listed_operator_copies_a_name_and_no_second_name_rides_along(cluster):
    assert refusal(cluster.operator.attempt(pod_of(ALICE))) == ""
    assert USER not in cluster.operator.attempt(pod_of("", namespace="stamping")).data.decode()
    assert "has one user" in refusal(cluster.operator.attempt(pod_of(ALICE, labels={USER: BOB})))
    # A Spark driver runs its user's code, so its executors can name only its own account.
    assert "would bill" in refusal(cluster.driver.attempt(pod_of(BOB)))
    assert refusal(cluster.driver.attempt(pod_of(DRIVER))) == ""


@pytest.mark.parametrize(
    ("kind", "fields", "words"),
    [
        ("SparkApplication", {"sparkConf": {"spark.driver.cores": "2"}}, ""),
        ("SparkApplication", {"sparkConf": {f"spark.kubernetes.driver.label.{USER}": BOB}}, "only in driver"),
        (
            "SparkApplication",
            {"sparkConf": {f"spark.kubernetes.driver.annotation.{USER}=bob": ""}},
            "only in driver",
        ),
        ("SparkApplication", {"driver": {"annotations": {USER: ALICE, f"{USER}=bob": ""}}}, "only in driver"),
        ("SparkApplication", {"mode": "client"}, "cluster mode"),
        (
            "Workflow",
            {"templates": [{"metadata": named(BOB, "slotstream/{{workflow.parameters.k}}")}]},
            "write the key",
        ),
        ("Workflow", {"templates": [{"metadata": named("{{workflow.parameters.user}}")}]}, "your own name"),
        (
            "Workflow",
            {"templates": [{"metadata": named("{{workflow.name}}", "note"), "retry": None, "n": 1.5}]},
            "",
        ),
    ],
)
def test_names_that_an_operator_would_put_together_are_refused(cluster, kind, fields, words):
    made = case_of(kind).make("denying", ALICE)
    made["spec"] |= fields
    message = refusal(cluster.alice.attempt(made))
    assert words in message and bool(words) == bool(message)


def test_only_an_administrator_gives_a_namespace_to_someone_else(cluster):
    owned = manifest("v1", "Namespace", "owned")
    for subresource in ("", "status"):
        assert "would bill" in refusal(
            cluster.alice.attempt_patch(owned, {"metadata": named(BOB)}, subresource)
        )
    cluster.admin.patch(owned, {"metadata": named(BOB)})
    assert refusal(cluster.alice.attempt_patch(owned, {"metadata": {"labels": {"a": "b"}}})) == ""
    wait_until(
        lambda: not refusal(cluster.alice.attempt(pod_of("", namespace="owned"))), "no name to be needed"
    )


def test_by_default_the_policy_warns_and_changes_nothing(cluster):
    forged, unnamed, honest = (
        cluster.alice.attempt(pod_of(user, namespace="warning")) for user in (BOB, "", ALICE)
    )
    assert [each.status for each in (forged, unnamed, honest)] == [201] * 3
    assert "would bill" in forged.headers["Warning"]
    assert "say who pays" in unnamed.headers["Warning"] and USER not in unnamed.data.decode()
    assert "Warning" not in honest.headers


def test_job_apply_bills_the_caller_and_passes_on_warnings(cluster):
    def apply(namespace, *flags):
        options = ("--kubeconfig", cluster.kubeconfig(ALICE), "-n", namespace, "--image", "a", "--dry-run")
        return CliRunner().invoke(slotstream, ["job", "apply", "tune", *map(str, options), *flags])

    honest, forged, warned = (
        apply("denying"),
        apply("denying", "--user", BOB),
        apply("warning", "--user", BOB),
    )
    assert honest.exit_code == 0
    assert [line for line in honest.stderr.splitlines() if "its start were not checked" not in line] == []
    assert f"{USER}: {ALICE}" in honest.stdout
    assert forged.exit_code and "would bill" in forged.stderr + str(forged.exception)
    assert warned.exit_code == 0 and 'would bill "bob"' in warned.stderr


def test_the_controllers_pods_are_billed_to_their_submitters_as_verified(cluster, cli, tmp_path):
    admin = cluster.admin
    bindings = admin.items("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicyBinding")
    in_force = max(parse_time(each["metadata"]["creationTimestamp"]) for each in bindings) / 1000 + 6
    time.sleep(max(0, in_force - time.time()))
    for who, namespace, user in ((cluster.alice, "denying", ALICE), (cluster.bob, "stamping", "")):
        for case in BUILT_IN:
            made = who.create(case.make(namespace, user))
            if case.kind == "CronJob":
                admin.patch(made, {"status": {"lastScheduleTime": "2020-01-01T00:00:00Z"}}, "status")
    for namespace in ("warning", "exempt"):
        cluster.alice.create(pod_of("carol", namespace=namespace, nodeName="a"))

    def billed():
        sql = """SELECT namespace, user, verified, uniqExact(workload) AS workloads FROM allocations
            WHERE NOT endsWith(workload, '-edited') GROUP BY ALL"""
        return {tuple(row.values()) for row in json.loads(cli("sql", sql, "--data", data, "-o", "json"))}

    data, config = tmp_path / "data", tmp_path / "config.yaml"
    config.write_text(yaml.safe_dump(CONFIG))
    expected = {
        ("denying", ALICE, True, len(BUILT_IN)),
        ("stamping", BOB, True, len(BUILT_IN)),
        ("warning", "carol", False, 1),
        ("exempt", "carol", False, 1),
    }
    with Running(
        "run", ["--kubeconfig", admin.kubeconfig, "--data", data, "--config", config], tmp_path, {}
    ) as run:
        run.wait_until_ready()
        run.wait_until(lambda: sum(row[3] for row in billed()) >= sum(row[3] for row in expected))
        assert billed() == expected
