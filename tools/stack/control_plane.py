"""etcd and kube-apiserver, with kube-controller-manager and kube-scheduler on request."""

import json
import secrets
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import urllib3

from tools.stack.admin import Admin
from tools.stack.cache import UnavailableError, conda_programs
from tools.stack.processes import Process, free_ports, scratch_folder

VERSION = "1.34.3"
CONTROLLERS = ("job", "resourcequota", "disruption", "garbagecollector", "replicaset", "deployment")
CLAIM_CONTROLLER = "resourceclaim-controller"
"""Makes claims from templates, and releases the claims of pods that have ended."""
# What Kubernetes 1.36 turns on by default.
_DRA_GATES = (
    "--feature-gates=DRAPartitionableDevices=true,DRAConsumableCapacity=true,DRAExtendedResource=true,"
    "DRADeviceBindingConditions=true,DRADeviceTaints=true"
)


def kubernetes_programs() -> Path:
    return conda_programs(
        f"kubernetes-{VERSION}",
        [f"kubernetes-server={VERSION}", f"kubernetes-client={VERSION}", "etcd"],
        ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"],
    )


@contextmanager
def control_plane(
    *options: str, service_accounts: bool = False, users: Sequence[str] = ()
) -> Iterator["ControlPlane"]:
    """A new, empty cluster. Raises UnavailableError where its programs cannot be had.

    `options` go to the API server. With `service_accounts`, pods get tokens, and need an account that exists.
    Each of `users` gets a token in `tokens`, and no rights.
    """
    programs = kubernetes_programs()
    with scratch_folder("kubernetes") as folder:
        plane = ControlPlane(programs, folder, options, service_accounts, users)
        with plane.etcd, plane.apiserver:
            plane.wait_until_ready()
            yield plane


class ControlPlane(Admin):
    def __init__(
        self,
        programs: Path,
        folder: Path,
        options: Sequence[str],
        service_accounts: bool,
        users: Sequence[str] = (),
    ) -> None:
        etcd_port, peer_port, self.port = free_ports(3)
        token = secrets.token_hex(16)
        super().__init__(f"https://127.0.0.1:{self.port}", folder / "apiserver.crt", token)
        self.programs = programs
        self.folder = folder
        self.kubeconfig = self.write_kubeconfig(folder / "kubeconfig", {"token": token})
        self.tokens = {user: secrets.token_hex(16) for user in users}
        others = "".join(f"{secret},{user},{user}\n" for user, secret in self.tokens.items())
        (folder / "tokens.csv").write_text(f'{token},admin,1,"system:masters"\n{others}')
        signing_key = _new_key(folder / "service-accounts.key")
        etcd_url, peer_url = (f"http://127.0.0.1:{port}" for port in (etcd_port, peer_port))
        self.etcd_url = etcd_url
        self.etcd = self._process(
            "etcd",
            f"--data-dir={folder / 'etcd'}",
            f"--listen-client-urls={etcd_url}",
            f"--advertise-client-urls={etcd_url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
        )
        self._server_options = (
            f"--etcd-servers={etcd_url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--cert-dir={folder}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--authorization-mode=RBAC",
            _DRA_GATES,
            # With device taints on, kube-scheduler waits for ever unless DeviceTaintRules are served.
            "--runtime-config=resource.k8s.io/v1alpha3=true",
            f"--token-auth-file={folder / 'tokens.csv'}",
            f"--service-account-key-file={signing_key}",
            f"--service-account-signing-key-file={signing_key}",
            f"--service-account-issuer={self.url}",
            # Each of these counts on a controller that does not run here.
            "--disable-admission-plugins=TaintNodesByCondition,StorageObjectInUseProtection"
            + ("" if service_accounts else ",ServiceAccount"),
            *options,
        )
        self.apiserver = self.apiserver_on(self.port)

    def apiserver_on(self, port: int, name: str = "kube-apiserver", *options: str) -> Process:
        """Another API server on the same etcd, as in a cluster with several control-plane nodes."""
        command = [self.programs / "kube-apiserver", f"--secure-port={port}", *self._server_options, *options]
        return Process(name, command, self.folder)

    def write_kubeconfig(self, path: Path, user: dict[str, object], server: str = "") -> Path:
        """A kubeconfig for another user, or for a proxy in front of the server."""
        cluster = {"server": server or self.url, "certificate-authority": str(self.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "stack", "cluster": cluster}],
            "users": [{"name": "stack", "user": user}],
            "contexts": [{"name": "stack", "context": {"cluster": "stack", "user": "stack"}}],
            "current-context": "stack",
        }
        path.touch(0o600)
        path.write_text(json.dumps(config, indent=2))
        return path

    def wait_until_ready(self) -> None:
        def ready() -> bool:
            self.etcd.check()
            with suppress(urllib3.exceptions.HTTPError, OSError):
                return all(
                    self.send("GET", path).status == 200 for path in ("/readyz", "/api/v1/namespaces/default")
                )
            return False

        self.apiserver.wait_until(ready)

    def controller_manager(self, controllers: Sequence[str] = CONTROLLERS, *options: str) -> Process:
        """kube-controller-manager with these controllers. Runs for a `with` block."""
        return self._process(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            "--leader-elect=false",
            "--secure-port=0",
            f"--controllers={','.join(controllers)}",
            _DRA_GATES,
            *options,
        )

    def scheduler(self, extenders: Sequence[dict[str, object]] = (), dra: bool = False) -> Process:
        """kube-scheduler with its client limit lifted, and with `dra` all of DRA. Runs for a `with` block."""
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
            "clientConnection": {"kubeconfig": str(self.kubeconfig), "qps": 5000, "burst": 5000},
            "extenders": list(extenders),
        }
        path = self.folder / "kube-scheduler.json"
        path.write_text(json.dumps(config))
        gates = [_DRA_GATES] if dra else []
        return self._process("kube-scheduler", f"--config={path}", "--secure-port=0", *gates)

    def _process(self, program: str, *arguments: str) -> Process:
        return Process(program, [self.programs / program, *arguments], self.folder)


def _new_key(path: Path) -> Path:
    if not shutil.which("openssl"):
        raise UnavailableError("kube-apiserver needs a signing key: put openssl on PATH")
    subprocess.run(["openssl", "genrsa", "-out", path, "2048"], check=True, capture_output=True)
    return path
