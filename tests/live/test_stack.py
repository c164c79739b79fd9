import re
import sys
from pathlib import Path

import psutil

from tools.stack.processes import Process


def test_the_stack_runs_gangs_for_a_subscriber_and_leaves_nothing_behind(
    kubernetes_server, kafka_server, tmp_path
):
    """The fixtures are there to skip this where the servers cannot be had."""
    env = {"PYTHONPATH": str(Path(__file__).parents[2])}
    with Process("stack", [sys.executable, "-m", "tools.stack"], tmp_path, env) as stack:
        try:
            brokers = stack.wait_until(
                lambda: re.search(r"subscribe (\S+)", stack.log.read_text()), seconds=240
            )[1]
            children = psutil.Process(stack.pid).children()
            command = [sys.executable, "-m", "tools.stack.subscribe", brokers]
            with Process("subscriber", command, tmp_path, env) as subscriber:
                subscriber.wait_until(lambda: "slotstream.job.started" in subscriber.log.read_text())
        finally:
            status = stack.stop()
    assert (status, len(children)) == (0, 4)
    assert not any(child.is_running() for child in children)
    assert not Path(re.search(r"KUBECONFIG=(\S+)", stack.log.read_text())[1]).exists()


def test_the_cluster_alone_waits_for_a_slotstream_of_ones_own(kubernetes_server, kafka_server, tmp_path, cli):
    env = {"PYTHONPATH": str(Path(__file__).parents[2])}
    with Process("stack", [sys.executable, "-m", "tools.stack", "--cluster-only"], tmp_path, env) as stack:
        try:
            stack.wait_until(lambda: "run --mode bind" in stack.log.read_text(), seconds=240)
            assert len(psutil.Process(stack.pid).children()) == 3
            env |= dict(re.findall(r"export (\w+)=(\S+)", stack.log.read_text()))
            command = [sys.executable, "-m", "streams", "run", "--mode", "bind", "--listen", "0"]
            with Process("run", command, tmp_path, env) as run:
                run.wait_until(lambda: "in step" in run.log.read_text())
                run.wait_until(lambda: "started" in cli("events", "--data", env["SLOTSTREAM_DATA"]))
        finally:
            status = stack.stop()
    assert status == 0
