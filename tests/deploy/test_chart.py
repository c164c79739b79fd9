import json
import tomllib
from itertools import product

import pytest
import yaml

from streams.connector.client.discovery import Served
from streams.connector.client.permissions import (
    Permission,
    is_dispensable,
    lease_permissions,
    needed_permissions,
)
from streams.connector.leader_election import lease_name
from streams.kube.kinds import KINDS
from streams.runtime.reloader import RELOADABLE
from streams.settings import Settings
from tests.support.servers.helm import CHART, NAMESPACE, helm, installed, of_kind, rendered
from tests.support.servers.kafka import Running
from tools.stack.manifests import gang, manifest, node, volcano_definitions

ADMISSION = "admissionregistration.k8s.io"
DISTRIBUTED = {"kafka": {"brokers": "kafka:9092"}, "clickhouse": "https://writer@clickhouse"}
EVERY_OPTION = {
    "mode": "bind",
    "cluster": "007",
    "image": {"repository": "registry.example:5000/slotstream", "tag": "1", "pullSecrets": ["pull"]},
    "storage": {"className": "fast"},
    "envSecret": "passwords",
    "filesSecret": "certificates",
    "tokenSecret": "token",
    "priorityClassName": "system-cluster-critical",
    "nodeSelector": {"pool": "system"},
    "tolerations": [{"key": "system", "operator": "Exists"}],
    "podAnnotations": {"note": "yes"},
}


def granted(objects):
    """What the ServiceAccount may do. The roles for people are bound to nobody."""
    bound = {each["roleRef"]["name"] for each in objects if "roleRef" in each}
    unbound = [each for each in objects if bound and each["metadata"]["name"] not in bound]
    objects = [each for each in objects if each not in unbound]
    return {
        Permission(verb, group, resource, role["metadata"].get("namespace", ""), name)
        for role in (*of_kind(objects, "ClusterRole"), *of_kind(objects, "Role"))
        for rule in role["rules"]
        for verb, group, resource, name in product(
            rule["verbs"], rule["apiGroups"], rule["resources"], rule.get("resourceNames", [""])
        )
    }


@pytest.mark.parametrize("values", [{}, DISTRIBUTED | EVERY_OPTION | {"monitoring": {"enabled": True}}])
def test_the_chart_passes_lint(values):
    done = helm("lint", "--strict", CHART, **values)
    assert done.returncode == 0, done.stdout


def test_the_chart_has_the_packages_version():
    project = tomllib.loads((CHART.parents[2] / "pyproject.toml").read_text())["project"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == project["version"]


@pytest.mark.parametrize("distributed", [False, True])
@pytest.mark.parametrize("mode", ["observe", "shadow", "bind"])
def test_each_mode_is_granted_what_it_needs_and_no_more(mode, distributed):
    needed = {
        permission
        for has_status in (False, True)
        for permission in needed_permissions(mode, dict.fromkeys(KINDS, Served("", has_status)))
    }
    if distributed or mode == "bind":
        needed |= set(lease_permissions("kube-system", lease_name("EU_west.1", Settings().kubernetes), mode))
    assert granted(rendered(mode=mode, cluster="EU_west.1", **DISTRIBUTED if distributed else {})) == needed


def test_nothing_need_be_made_in_kube_system():
    objects = rendered(mode="bind", avoidKubeSystem=True)
    assert {each["metadata"].get("namespace") for each in objects} == {None, NAMESPACE}
    [config] = of_kind(objects, "ConfigMap")
    assert yaml.safe_load(config["data"]["config.yaml"])["kubernetes"] == {"leaseNamespace": NAMESPACE}
    assert all(
        map(
            is_dispensable,
            {p for p in granted(rendered(mode="bind")) - granted(objects) if p.resource != "leases"},
        )
    )


def test_only_settings_that_a_running_process_cannot_change_restart_the_pods():
    def render(config):
        objects = rendered(config=config)
        assert of_kind(objects, "ConfigMap")[0]["data"]["config.yaml"].endswith("\n...\n")
        return of_kind(objects, "StatefulSet")[0]["spec"]["template"]

    plain = render({})
    assert render({name: {"changed": True} for name in RELOADABLE}) == plain
    assert render({"gpus": {"drivers": ["a"]}}) != plain != render({"scheduling": {"schedulerNames": ["a"]}})


def test_the_lease_role_follows_the_configuration():
    objects = rendered(mode="bind", config={"kubernetes": {"leaseNamespace": "locks", "leaseName": "gpus"}})
    assert {each for each in granted(objects) if each.resource == "leases"} == set(
        lease_permissions("locks", "gpus", "bind")
    )


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"mode": "binding"}, "mode"),
        ({"mdoe": "bind"}, "mdoe"),
        ({"submitters": {"stamp": True}}, "needs a server with MutatingAdmissionPolicy"),
        ({"kafka": {"brokers": "kafka:9092"}}, "set `clickhouse`"),
        ({"clickhouse": "https://writer:hunter2@clickhouse"}, "leave the password out"),
    ],
)
def test_bad_values_are_refused(values, cause):
    done = helm("template", "slotstream", CHART, **values)
    assert done.returncode
    assert cause in done.stderr
    assert "hunter2" not in done.stderr


def test_crds_are_optional_and_outlive_the_release():
    assert not of_kind(rendered(), "CustomResourceDefinition")
    definitions = of_kind(rendered(installCRDs=True), "CustomResourceDefinition")
    assert [each["spec"] for each in definitions] == [each["spec"] for each in volcano_definitions()]
    assert all(each["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep" for each in definitions)


@pytest.mark.parametrize("profile", [{}, DISTRIBUTED])
def test_the_server_accepts_every_option_under_the_restricted_pod_standard(kube, tmp_path, profile):
    with installed(kube, tmp_path, **EVERY_OPTION, **profile) as (objects, _):
        pods = {
            each["metadata"]["name"]: kube.get(each)["spec"]["template"]["spec"]
            for each in (*of_kind(objects, "Deployment"), *of_kind(objects, "StatefulSet"))
        }
    with_token = {name: pod["automountServiceAccountToken"] for name, pod in pods.items()}
    distributed = {"slotstream-connector": True, "slotstream-worker": False, "slotstream-sink": False}
    assert with_token == (distributed if profile else {"slotstream": True})


@pytest.mark.parametrize("mode", ["observe", "bind"])
def test_the_pods_command_works_under_the_charts_service_account(kube, tmp_path, cli, mode):
    kube.create(node("a", 8))
    elsewhere = {} if mode == "bind" else {"nodeName": "a"}
    pods = [kube.create(pod) for pod in gang("train", 2, gpus=4, **elsewhere)]
    too_large = kube.create(gang("large", 1, gpus=16)[0])

    with installed(kube, tmp_path, mode=mode) as (objects, kubeconfig):
        [container] = of_kind(objects, "StatefulSet")[0]["spec"]["template"]["spec"]["containers"]
        variables = {each["name"]: each.get("value") for each in container["env"]}
        config = tmp_path / "config.yaml"
        config.write_text(of_kind(objects, "ConfigMap")[0]["data"]["config.yaml"])
        # What the kubelet would mount or look up.
        mounted = {"CONFIG": str(config), "DATA": str(tmp_path / "data"), "HTTP_TOKEN": "secret"}
        assert {f"SLOTSTREAM_{name}" for name in mounted} <= set(variables)
        variables |= {f"SLOTSTREAM_{name}": value for name, value in mounted.items()}
        assert container["args"] == ["run"]

        with Running("pod", ["--kubeconfig", kubeconfig], tmp_path, variables) as process:
            process.wait_until_ready()
            assert process.get(container["livenessProbe"]["httpGet"]["path"])[0] == 200
            held = (
                "sql",
                "SELECT sum(gpus) AS held FROM allocations",
                "--data",
                tmp_path / "data",
                "-o",
                "json",
            )
            process.wait_until(lambda: json.loads(cli(*held)) == [{"held": 8}])
            assert [kube.get(pod)["spec"]["nodeName"] for pod in pods] == ["a", "a"]
            if mode == "bind":
                process.wait_until(lambda: kube.get(too_large)["status"].get("conditions"))
                process.wait_until(lambda: kube.items("v1", "Event"))
            assert process.stop() == 0
            assert "forbidden" not in process.log.read_text().lower()


def test_an_upgrade_keeps_the_token_and_going_back_to_observe_withdraws_the_rights(kube):
    def release(mode):
        done = helm(
            "upgrade", "--install", "--create-namespace", "gpus", CHART, kubeconfig=kube.kubeconfig, mode=mode
        )
        assert done.returncode == 0, done.stderr
        rights = kube.get(
            manifest("rbac.authorization.k8s.io/v1", "ClusterRole", f"gpus-slotstream.{NAMESPACE}")
        )
        secret = kube.get(manifest("v1", "Secret", "gpus-slotstream-token", NAMESPACE))
        return {each.verb for each in granted([rights])}, secret["data"]["token"]

    try:
        (binding, token), (observing, later_token) = release("bind"), release("observe")
    finally:
        helm("uninstall", "gpus", kubeconfig=kube.kubeconfig)
    assert ("create" in binding, observing, later_token) == (True, {"list", "watch"}, token)


@pytest.mark.parametrize(
    ("served", "submitters", "expected"),
    [
        ([], {}, {"Warn"}),
        ([], {"action": "none"}, set()),
        ([], None, set()),
        ([], {"action": "deny"}, {"Deny"}),
        (["v1/Pod"], {}, set()),
        ([f"{ADMISSION}/v1/MutatingAdmissionPolicy"], {}, {"Warn"}),
        ([f"{ADMISSION}/v1/MutatingAdmissionPolicy"], {"stamp": True}, {"Warn", "stamp"}),
        ([f"{ADMISSION}/v1/MutatingAdmissionPolicy"], {"action": "deny"}, {"Deny", "stamp"}),
    ],
)
def test_the_admission_policies_follow_the_values_and_the_server(served, submitters, expected):
    flags = [f"--api-versions={each}" for each in served]
    done = helm("template", "slotstream", CHART, *flags, submitters=submitters)
    assert done.returncode == 0, done.stderr
    objects = [each for each in yaml.load_all(done.stdout, yaml.CSafeLoader) if each]
    bindings = [each["spec"] for each in objects if each["kind"].endswith("AdmissionPolicyBinding")]
    assert {each.get("validationActions", ["stamp"])[0] for each in bindings} == expected
