"""Runs gangs with DRA devices under `slotstream run`, and saves the evidence. It must be started confined."""

import json
import sys
from pathlib import Path

from tests.kubelet.endings import container
from tests.support.servers.kafka import Running
from tools.stack.control_plane import CLAIM_CONTROLLER, control_plane
from tools.stack.devices import DRA, DRIVER, claim_template, claiming, device_class, gpu_slice
from tools.stack.manifests import GPU, gang
from tools.stack.node.dra_driver import dra_driver
from tools.stack.node.kubelet import real_node

NODE, GPUS = "real", 4
CONFIG = {"opaque": {"driver": DRIVER, "parameters": {"sharing": "TimeSlicing", "interval": "Long"}}}
_REPORT = 'echo -n "$CDI_DEVICES" > /dev/termination-log'


def members(name, **resources):
    """Two pods, each with a container that asks for devices and one that does not."""
    return [
        each
        | {
            "spec": each["spec"]
            | {
                "containers": [
                    container("main", _REPORT, resources=dict(resources)),
                    container("other", _REPORT),
                ]
            }
        }
        for each in gang(name, 2, hostNetwork=True)
    ]


def main(folder):
    with (
        control_plane() as kube,
        kube.controller_manager([CLAIM_CONTROLLER, "garbagecollector"]),
        Running(
            "slotstream",
            ["--mode", "bind", "--kubeconfig", kube.kubeconfig, "--data", folder / "data"],
            folder,
        ) as run,
        real_node(kube, NODE, gpus=0, dra=True) as node,
        dra_driver(kube) as driver,
    ):
        kube.create(device_class(extendedResourceName=GPU))
        kube.create(gpu_slice(NODE, GPUS))
        kube.create(claim_template("two", 2, config=[CONFIG]))
        # Each gang needs every device, so the second runs on what the first has given back.
        pods = [claiming(each, "two", template=True) for each in members("claims")]
        for each in pods:
            kube.create(each)
        run.wait_until(lambda: kube.get(pods[0])["spec"].get("nodeName"), "the first gang to be bound")
        pods += map(kube.create, members("extended", limits={GPU: 2}))

        def is_over():
            run.check()
            return all(kube.get(each)["status"]["phase"] in ("Succeeded", "Failed") for each in pods)

        node.kubelet.wait_until(is_over, "both gangs to end")
        evidence = {"pods": kube.items("v1", "Pod"), "prepared": driver.prepared}
        # Kubernetes 1.34 frees a claim for extended resources only once its pod is deleted.
        for each in pods:
            kube.delete(each)
        node.kubelet.wait_until(
            lambda: not any("allocation" in each["status"] for each in kube.items(DRA, "ResourceClaim")),
            "every device to be freed",
        )
        (folder / "evidence.json").write_text(json.dumps(evidence))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
