"""Where the API server is and how to prove who we are, from a kubeconfig or the pod's service account."""

import os
import ssl
from contextlib import suppress
from importlib import import_module
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from streams.errors import InvalidInputError

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class Credentials:
    """The server's address, TLS settings and token.

    The constructor and `authorization` may run a credential plugin, so call them in a thread.
    """

    def __init__(self, kubeconfig: str | Path | None, context: str | None) -> None:
        # Importing the library takes over a second.
        library: Any = import_module("kubernetes")
        from streams.connector.client import plugin

        plugin.replace_the_librarys_runner()
        config = library.config
        self._loaded = library.client.Configuration(proxy="")
        files = str(kubeconfig or os.environ.get("KUBECONFIG") or Path.home() / ".kube" / "config")
        found = any(Path(file).expanduser().is_file() for file in files.split(os.pathsep))
        in_cluster = not (found or kubeconfig or context) and "KUBERNETES_SERVICE_HOST" in os.environ
        if not (found or in_cluster):
            raise InvalidInputError(f"there is no kubeconfig at {files}: name one with --kubeconfig")
        try:
            if in_cluster:
                config.load_incluster_config(self._loaded)
                self.namespace = _POD_NAMESPACE.read_text().strip()
            else:
                merged = config.kube_config.KubeConfigMerger(files).config
                loader = config.kube_config.KubeConfigLoader(merged, context, config_base_path=None)
                loader.load_and_set(self._loaded)
                self.namespace = loader.current_context["context"].get("namespace") or "default"
            self.tls = self._tls_context()
        except (config.ConfigException, OSError, plugin.PluginFailure) as error:
            source = "the pod's service account" if in_cluster else f"the kubeconfig {files}"
            raise InvalidInputError(f"cannot use {source}: {error}") from None
        except Exception as error:
            # The loader checks little, and its other errors may quote a line that holds a secret.
            raise InvalidInputError(f"{files} is not a valid kubeconfig ({type(error).__name__})") from None
        self.server: str = self._loaded.host
        self.server_name: str | None = self._loaded.tls_server_name
        self.proxy: str | None = self._loaded.proxy or _proxy_from_environment(self.server)

    def authorization(self) -> str | None:
        """Return the Authorization header's value, renewing the token if it has expired."""
        from streams.connector.client.plugin import PluginFailure

        try:
            header: str | None = self._loaded.get_api_key_with_prefix("BearerToken")
        except PluginFailure as error:
            raise InvalidInputError(f"cannot renew the token: {error}") from None
        except Exception as error:
            raise InvalidInputError(f"cannot renew the token ({type(error).__name__})") from None
        return header and header.strip()

    def _tls_context(self) -> ssl.SSLContext:
        tls = ssl.create_default_context(cafile=self._loaded.ssl_ca_cert)
        # Python 3.13's strict checks refuse the authorities of many clusters that kubectl accepts.
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not self._loaded.verify_ssl:
            tls.check_hostname = False
            tls.verify_mode = ssl.CERT_NONE
        if self._loaded.cert_file:
            tls.load_cert_chain(self._loaded.cert_file, self._loaded.key_file)
        return tls


def _proxy_from_environment(server: str) -> str | None:
    """Choose the proxy as kubectl does: none for loopback, or for the names and ranges in NO_PROXY."""
    url, proxies = urlsplit(server), getproxies()
    host = url.hostname or ""
    if host in ("localhost", "127.0.0.1", "::1") or proxy_bypass(url.netloc):
        return None
    for entry in proxies.get("no", "").split(","):
        with suppress(ValueError):  # The host or the entry is a name.
            if ip_address(host) in ip_network(entry.strip(), strict=False):
                return None
    return proxies.get(url.scheme) or proxies.get("all")
