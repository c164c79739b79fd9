"""Renders the chart, and installs it in the test's API server."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import yaml

from tests.support.servers.availability import skip_if_unavailable
from tools.stack import programs
from tools.stack.manifests import manifest

CHART = Path(__file__).parents[3] / "deploy" / "helm" / "slotstream"
NAMESPACE = "gpu-system"


def helm(*arguments, kubeconfig=os.devnull, **values):
    with skip_if_unavailable():
        command = [programs.helm(), *arguments, "--namespace", NAMESPACE, "--kubeconfig", kubeconfig]
    command += ["--values", "-"] if values else []
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def rendered(**values):
    done = helm("template", "slotstream", CHART, **values)
    assert done.returncode == 0, done.stderr
    return [each for each in yaml.load_all(done.stdout, yaml.CSafeLoader) if each]


def of_kind(objects, kind):
    return [each for each in objects if each["kind"] == kind]


@contextmanager
def installed(kube, folder, **values):
    """Applies the chart on the server's side. Yields its objects and a kubeconfig of its ServiceAccount."""
    namespace = manifest("v1", "Namespace", NAMESPACE)
    namespace["metadata"]["labels"] = {"pod-security.kubernetes.io/warn": "restricted"}
    objects = rendered(**values)
    apply = ["apply", "--server-side", "--validate=strict", "--warnings-as-errors", "-f", "-"]
    try:
        done = subprocess.run(
            [
                kube.programs / "kubectl",
                "--kubeconfig",
                kube.kubeconfig,
                "--cache-dir",
                folder / "cache",
                *apply,
            ],
            input=yaml.safe_dump_all([namespace, *objects]),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        [account] = of_kind(objects, "ServiceAccount")
        token = kube.request("POST", f"{kube.path(account)}/token", {"spec": {}})["status"]["token"]
        yield objects, kube.write_kubeconfig(folder / "account.kubeconfig", {"token": token})
    finally:
        for each in objects:
            if each["kind"] != "CustomResourceDefinition":
                kube.send("DELETE", kube.path(each))
