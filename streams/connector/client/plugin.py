"""Runs a kubeconfig's credential plugin. The library would wait for ever, and go on without a token if it failed."""

import json
import subprocess
import sys
from typing import Any

from kubernetes.config import kube_config
from kubernetes.config.exec_provider import ExecProvider

PLUGIN_SECONDS = 30
_INTERACTIVE_SECONDS = 300
_CAUSE_CHARACTERS = 300
_CLUSTER_EXTENSION = "client.authentication.k8s.io/exec"


class PluginFailure(BaseException):
    """It is no Exception, because the library's loader would swallow that."""


class _Plugin(ExecProvider):
    def run(self, previous_response: Any = None) -> Any:
        name = f"the credential plugin {self.args[0]}"
        interactive = bool(sys.stdin and sys.stdin.isatty() and sys.stdout.isatty())
        seconds = _INTERACTIVE_SECONDS if interactive else PLUGIN_SECONDS
        try:
            done = subprocess.run(
                self.args,
                stdin=None if interactive else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=None if interactive else subprocess.PIPE,
                cwd=self.cwd,
                env=self.env | {"KUBERNETES_EXEC_INFO": json.dumps(self._request(interactive))},
                timeout=seconds,
                errors="replace",
            )
        except subprocess.TimeoutExpired:
            raise PluginFailure(f"{name} gave no answer in {seconds} s") from None
        except OSError as error:
            raise PluginFailure(f"{name} cannot be run: {error.strerror}") from None
        if done.returncode:
            cause = " ".join((done.stderr or "").split())[-_CAUSE_CHARACTERS:]
            raise PluginFailure(f"{name} ended with status {done.returncode}: {cause}".removesuffix(": "))
        # The output is never quoted, as it may hold a secret.
        try:
            status = json.loads(done.stdout)["status"]
            if "token" in status or {"clientCertificateData", "clientKeyData"} <= status.keys():
                return status
        except (ValueError, LookupError, TypeError, AttributeError):
            pass
        raise PluginFailure(f"{name} printed no ExecCredential with a token or a certificate")

    def _request(self, interactive: bool) -> dict[str, Any]:
        spec: dict[str, Any] = {"interactive": interactive}
        if self.cluster:
            extensions = {
                each["name"]: each["extension"] for each in self.cluster.value.get("extensions") or ()
            }
            spec["cluster"] = self.cluster.value | {"config": extensions.get(_CLUSTER_EXTENSION)}
        return {"apiVersion": self.api_version, "kind": "ExecCredential", "spec": spec}


def replace_the_librarys_runner() -> None:
    kube_config.ExecProvider = _Plugin  # type: ignore[attr-defined]
