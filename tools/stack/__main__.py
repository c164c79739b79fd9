"""`make stack`: slotstream on kube-apiserver and Apache Kafka, with simulated kubelets and demo traffic."""

import argparse
import asyncio
import shlex
import signal
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import urllib3

from streams.connector import KubeClient
from streams.connector.client.tasks import task_group
from streams.errors import SlotstreamError
from tools.stack.control_plane import ControlPlane, control_plane
from tools.stack.kafka import kafka
from tools.stack.kubelets import Kubelets
from tools.stack.processes import Process, free_ports
from tools.stack.traffic import populate, submit_gangs

_KEEP_FINISHED_SECONDS = 30
_GUIDE = """
The stack is up. Ctrl-C stops it and removes all its data.

  Kubernetes   export KUBECONFIG={kubeconfig}
               {kubectl} get pods --all-namespaces --output wide
  Subscribe    any Kafka consumer, to the topic slotstream.scheduling-events at {brokers}:
               {python} -m tools.stack.subscribe {brokers}
"""
_WITH_SLOTSTREAM = """\
  Web page     {url}
  Reports      export SLOTSTREAM_DATA={data}
               {slotstream} top node        (also: top job, top queue, usage, events --follow)
  Log          {log}
"""
_WITHOUT_SLOTSTREAM = """\
  Schedule     export SLOTSTREAM_DATA={data}
               {slotstream} run --mode bind        (for the topic, add --kafka {brokers})
"""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.stack", description=__doc__)
    parser.add_argument("--cluster-only", action="store_true", help="leave it to you to run slotstream")
    cluster_only = parser.parse_args().cluster_only
    with ExitStack() as running:
        print("Starting kube-apiserver and Kafka...", file=sys.stderr)
        plane = running.enter_context(control_plane())
        populate(plane)
        broker = running.enter_context(kafka())
        processes = [plane.etcd, plane.apiserver, broker.process]
        listen, data = f"127.0.0.1:{free_ports(1)[0]}", plane.folder / "data"
        paths = {
            "kubeconfig": plane.kubeconfig,
            "kubectl": plane.programs / "kubectl",
            "data": data,
            "slotstream": Path(sys.executable).with_name("slotstream"),
            "python": Path(sys.executable),
        }
        if not cluster_only:
            print("Starting slotstream...", file=sys.stderr)
            command: list[str | Path] = [sys.executable, "-m", "streams", "run", "--mode", "bind"]
            command += ["--kubeconfig", plane.kubeconfig, "--kafka", broker.address]
            command += ["--data", data, "--listen", listen]
            slotstream = running.enter_context(Process("slotstream", command, plane.folder))
            slotstream.wait_until(lambda: _is_ready(f"http://{listen}/readyz"))
            processes.append(slotstream)
            paths["log"] = slotstream.log
        guide = _GUIDE + (_WITHOUT_SLOTSTREAM if cluster_only else _WITH_SLOTSTREAM)
        quoted = {name: shlex.quote(str(path)) for name, path in paths.items()}
        print(guide.format(url=f"http://{listen}/", brokers=broker.address, **quoted), flush=True)
        asyncio.run(_simulate(plane, processes))


def _is_ready(url: str) -> bool:
    with suppress(urllib3.exceptions.HTTPError):
        return urllib3.request("GET", url, timeout=10, retries=False).status == 200
    return False


async def _simulate(plane: ControlPlane, processes: list[Process]) -> None:
    async with KubeClient(plane.kubeconfig) as client, task_group() as tasks:
        tasks.create_task(Kubelets(client, _KEEP_FINISHED_SECONDS).run())
        tasks.create_task(submit_gangs(client))
        while True:
            for process in processes:
                process.check()
            await asyncio.sleep(1)


if __name__ == "__main__":
    # A shell starts background jobs with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        main()
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
    except (SlotstreamError, TimeoutError) as error:
        sys.exit(f"stack: {error}")
