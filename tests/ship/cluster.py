"""A confined cluster of one real node, with what a Helm release needs: accounts, controllers and a volume."""

import json
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import trustme
import yaml

from tests.support.servers.helm import CHART, NAMESPACE, helm
from tools.stack.control_plane import control_plane
from tools.stack.manifests import manifest
from tools.stack.node.kubelet import real_node
from tools.stack.processes import wait_until

IMAGE = f"localhost/slotstream:{yaml.safe_load((CHART / 'Chart.yaml').read_text())['appVersion']}"
# The API server finds the kubelet by this name.
NODE = "localhost"
GPUS = 8
VOLUME = Path("/var/lib/volume")
# Both addresses exist only on the loopback interface of the private network namespace.
NODE_ADDRESS, _SERVICE_ADDRESS = "192.0.2.1", "10.0.0.1"
PORTS = {"all": 8470, "sink": 8470, "worker": 8471, "connector": 8472}
_CONTROLLERS = (
    "deployment",
    "replicaset",
    "statefulset",
    "garbagecollector",
    "serviceaccount",
    "root-ca-cert-publisher",
    "persistentvolume-binder",
)
_POLICIES = "admissionregistration.k8s.io/v1beta1"
_ON_THE_HOSTS_NETWORK = """[
    JSONPatch{op: "add", path: "/spec/hostNetwork", value: true},
    JSONPatch{op: "replace", path: "/spec/containers/0/ports/0/containerPort", value: variables.port},
    JSONPatch{op: "add", path: "/spec/containers/0/args/-", value: "--listen=0.0.0.0:" + string(variables.port)}
]"""


@contextmanager
def cluster(image, logs):
    """It must be started confined. The servers' and the pods' logs are copied into `logs`."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(trusted := logs / "kubelet-ca.pem")
    issued = authority.issue_cert("apiserver.invalid", common_name="api", organization_name="system:masters")
    issued.private_key_and_cert_chain_pem.write_to_path(client := logs / "kubelet-client.pem")
    options = (
        "--feature-gates=MutatingAdmissionPolicy=true",
        f"--runtime-config={_POLICIES}=true",
        f"--kubelet-client-certificate={client}",
        f"--kubelet-client-key={client}",
    )
    with control_plane(*options, service_accounts=True) as kube, ExitStack() as held:
        for address in NODE_ADDRESS, _SERVICE_ADDRESS:
            subprocess.run(["ip", "address", "add", f"{address}/32", "dev", "lo"], check=True)
        held.callback(_keep_logs, kube.folder, logs)
        # With no kube-proxy, a second API server listens where pods look for the first.
        held.enter_context(kube.apiserver_on(443, "service", f"--bind-address={_SERVICE_ADDRESS}"))
        held.enter_context(kube.controller_manager(_CONTROLLERS, f"--root-ca-file={kube.certificate}"))
        held.enter_context(kube.scheduler())
        kubelet = (f"--node-ip={NODE_ADDRESS}", f"--client-ca-file={trusted}")
        held.enter_context(real_node(kube, NODE, GPUS, options=kubelet)).import_image(image)
        for each in (*_host_network_policy(), _volume()):
            kube.create(each)
        yield Cluster(kube)


class Cluster:
    def __init__(self, kube):
        self.kube = kube

    def helm(self, *arguments, **values):
        done = helm(*arguments, kubeconfig=self.kube.kubeconfig, **values)
        assert done.returncode == 0, done.stdout + done.stderr

    def kubectl(self, *arguments, check=True):
        kube = self.kube
        places = ("--kubeconfig", kube.kubeconfig, "--cache-dir", kube.folder / "cache", "-n", NAMESPACE)
        done = subprocess.run(
            [kube.programs / "kubectl", *places, *arguments], capture_output=True, text=True
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done.stdout + done.stderr * bool(done.returncode)

    def sql(self, pod, query):
        return json.loads(self.kubectl("exec", pod, "--", "slotstream", "sql", query, "-o", "json"))

    def pods(self):
        """The release's, by role."""
        return {
            pod["metadata"]["labels"]["app.kubernetes.io/component"]: pod
            for pod in self.kube.items("v1", "Pod")
            if pod["metadata"]["namespace"] == NAMESPACE
        }

    def wait_until_ready(self, *roles, replacing=()):
        """Returns the pods by role, once the kubelet's probes have passed on the first attempt of each."""
        old = {pod["metadata"]["uid"] for pod in replacing}

        def ready():
            pods = {role: pod for role, pod in self.pods().items() if pod["metadata"]["uid"] not in old}
            states = {
                role: state
                for role, pod in pods.items()
                for state in pod["status"].get("containerStatuses", ())
            }
            assert not any(state["restartCount"] for state in states.values()), states
            return all(states.get(role, {}).get("ready") for role in roles) and pods

        return wait_until(ready, f"the pods of {roles} to be ready", 180)


def _host_network_policy():
    """The node has no pod network. This moves the release's pods to the host's, so the chart stays as it is."""
    creation = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
    policy = {
        "matchConstraints": {
            "resourceRules": [creation],
            "objectSelector": {"matchLabels": {"app.kubernetes.io/name": "slotstream"}},
        },
        "variables": [
            {
                "name": "port",
                "expression": f"{json.dumps(PORTS)}[object.metadata.labels['app.kubernetes.io/component']]",
            }
        ],
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": _ON_THE_HOSTS_NETWORK}}],
        "reinvocationPolicy": "Never",
    }
    return (
        manifest(_POLICIES, "MutatingAdmissionPolicy", "network", spec=policy),
        manifest(_POLICIES, "MutatingAdmissionPolicyBinding", "network", spec={"policyName": "network"}),
    )


def _volume():
    """It belongs to root, as a new disk does, and is small enough to be filled."""
    VOLUME.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256m,mode=755", "tmpfs", VOLUME], check=True)
    here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE]}
    spec = {
        "capacity": {"storage": "20Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": str(VOLUME)},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
    }
    return manifest("v1", "PersistentVolume", "data", spec=spec)


def _keep_logs(servers, logs):
    for log in servers.glob("*.log"):
        shutil.copy(log, logs)
    if Path("/var/log/pods").exists():
        shutil.copytree("/var/log/pods", logs / "pods")
