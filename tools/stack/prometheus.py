"""A real Prometheus on loopback, scraping one exporter."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import urllib3
import yaml

from tools.stack import programs
from tools.stack.processes import Process, free_ports, scratch_folder


@contextmanager
def prometheus(exporter: str, target_labels: dict[str, str] | None = None) -> Iterator[str]:
    """Yields its URL. `exporter` is `HOST:PORT`; `target_labels` are what service discovery would add."""
    program = programs.prometheus()
    (port,) = free_ports(1)
    url = f"http://127.0.0.1:{port}"
    job = {"job_name": "gpus", "static_configs": [{"targets": [exporter], "labels": target_labels or {}}]}
    with scratch_folder("prometheus") as folder:
        config = folder / "prometheus.yml"
        config.write_text(yaml.safe_dump({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}))
        flags = [f"--config.file={config}", f"--storage.tsdb.path={folder / 'data'}"]
        with Process(
            "prometheus", [program, *flags, f"--web.listen-address=127.0.0.1:{port}"], folder
        ) as server:
            server.wait_until(lambda: _is_ready(url))
            yield url


def _is_ready(url: str) -> bool:
    with suppress(urllib3.exceptions.HTTPError):
        return urllib3.request("GET", f"{url}/-/ready", timeout=5, retries=False).status == 200
    return False
