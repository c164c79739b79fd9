"""A blocking client that sets a cluster up and inspects it, independent of the connector's."""

import json
from pathlib import Path
from typing import Any

import urllib3

from tools.stack.processes import wait_until

Manifest = dict[str, Any]
_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


class RefusedError(OSError):
    """The API server answered with an error status."""


class Admin:
    """A client with full rights.

    Objects are named by a manifest, of which `apiVersion`, `kind` and `metadata` suffice.
    """

    def __init__(self, url: str, certificate: Path, token: str) -> None:
        self.url = url
        self.certificate = certificate
        self._pool = urllib3.PoolManager(ca_certs=str(certificate), maxsize=10, retries=False, timeout=120)
        self._authorization = f"Bearer {token}"
        self._resources: dict[tuple[str, str], Manifest] = {}

    def send(self, method: str, path: str, body: Any = None) -> urllib3.BaseHTTPResponse:
        media_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        data = None if body is None else json.dumps(body)
        headers = {"Content-Type": media_type, "Authorization": self._authorization}
        return self._pool.request(method, self.url + path, body=data, headers=headers)

    def request(self, method: str, path: str, body: Any = None) -> Any:
        return _answer(self.send(method, path, body), f"{method} {path}")

    def create(self, manifest: Manifest) -> Manifest:
        created: Manifest = self.request("POST", self.path(manifest).rpartition("/")[0], manifest)
        return created

    def get(self, manifest: Manifest) -> Manifest | None:
        """The object as it is now, or None once it is gone."""
        response = self.send("GET", self.path(manifest))
        if response.status == 404:
            return None
        found: Manifest = _answer(response, f"GET {self.path(manifest)}")
        return found

    def items(self, api_version: str, kind: str) -> list[Manifest]:
        """List the objects of a kind in every namespace."""
        found = self.request("GET", self.collection(api_version, kind))["items"]
        return [{"apiVersion": api_version, "kind": kind, **item} for item in found]

    def patch(self, manifest: Manifest, changes: Manifest, subresource: str = "") -> Manifest:
        """Apply a JSON merge patch."""
        patched: Manifest = self.request("PATCH", f"{self.path(manifest)}/{subresource}".rstrip("/"), changes)
        return patched

    def delete(self, manifest: Manifest, grace_seconds: int = 0) -> None:
        self.request("DELETE", self.path(manifest), {"gracePeriodSeconds": grace_seconds})

    def install(self, *definitions: Manifest) -> None:
        """Create or replace CustomResourceDefinitions, and wait until they are served."""
        for definition in definitions:
            if present := self.get(definition):
                self.patch(present, {"spec": definition["spec"]})
            else:
                self.create(definition)
        for spec in (definition["spec"] for definition in definitions):
            for version in (each["name"] for each in spec["versions"] if each["served"]):
                self._wait_until_served(f"{spec['group']}/{version}", spec["names"]["kind"])

    def uninstall(self, *names: str) -> None:
        """Remove those of these CustomResourceDefinitions that exist, such as `pytorchjobs.kubeflow.org`."""
        paths = [f"{_CRDS}/{name}" for name in names]
        for path in paths:
            self.send("DELETE", path)
        wait_until(lambda: all(self.send("GET", path).status == 404 for path in paths), "CRDs to go")

    def path(self, manifest: Manifest) -> str:
        metadata = manifest["metadata"]
        namespace = metadata.get("namespace") or "default"
        collection = self.collection(manifest["apiVersion"], manifest["kind"], namespace)
        return f"{collection}/{metadata.get('name', '')}"

    def collection(self, api_version: str, kind: str, namespace: str = "") -> str:
        if (api_version, kind) not in self._resources:
            self._wait_until_served(api_version, kind, seconds=5)
        resource = self._resources[api_version, kind]
        scope = f"/namespaces/{namespace}" if namespace and resource["namespaced"] else ""
        return f"{_root(api_version)}{scope}/{resource['name']}"

    def _wait_until_served(self, api_version: str, kind: str, seconds: float = 60) -> None:
        def discover() -> Manifest | None:
            response = self.send("GET", _root(api_version))
            resources = response.json()["resources"] if response.status == 200 else []
            return next(
                (each for each in resources if each["kind"] == kind and "/" not in each["name"]), None
            )

        self._resources[api_version, kind] = wait_until(discover, f"{kind} in {api_version}", seconds)


def _answer(response: urllib3.BaseHTTPResponse, request: str) -> Any:
    if response.status >= 400:
        raise RefusedError(f"{request}: {response.data.decode()}")
    return response.json()


def _root(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
