"""Every way in which a pod ends: what its containers do, what is done to it, and the outcome that is right."""

from dataclasses import dataclass, field

from tools.stack import manifests
from tools.stack.kubelets import EXIT_CODE, FAULT, SECONDS, STOP_EXIT_CODE, STOP_SECONDS
from tools.stack.node.programs import IMAGE

# The first process of a container takes no default action on SIGTERM.
SERVE = "trap 'exit 143' TERM; sleep 900 & wait"
ABSENT_IMAGE = "localhost/absent:1"
SEAT = "example.com/seat"
"""The node has one. A critical pod that asks for it makes the kubelet evict its holder."""


@dataclass
class Ending:
    outcome: str
    script: str = SERVE
    action: str = ""
    """Done once the pod has been on its node for a while."""
    simulated: dict[str, str] | None = None
    """The annotations that make a simulated pod do the same; None if it cannot."""
    spec: dict = field(default_factory=dict)
    image: str = IMAGE
    gpus: int = 1
    resources: dict = field(default_factory=dict)
    idle: bool = False
    """No container runs at its end."""

    def pod(self, name, node):
        limits = {manifests.GPU: self.gpus, **self.resources}
        main = container("main", self.script, self.image, resources={"limits": limits})
        spec = {"containers": [main], "hostNetwork": True, **self.spec}
        return manifests.pod(f"{node}-{name}", annotations=self.simulated, **spec)


def container(name, script, image=IMAGE, **fields):
    """Its processes have their pod's name in the variable POD."""
    env = [{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]
    command = ["sh", "-c", script]
    return {
        "name": name,
        "image": image,
        "imagePullPolicy": "Never",
        "command": command,
        "env": env,
        **fields,
    }


_CRASHES = {SECONDS: "1", EXIT_CODE: "1"}
_ALWAYS = {"restartPolicy": "Always"}
_SIDECAR = container("proxy", "trap 'sleep 3; exit 0' TERM; sleep 900 & wait", restartPolicy="Always")

UNDISTURBED = {
    "success": Ending("succeeded", "sleep 4", simulated={SECONDS: "4"}),
    "failure": Ending("failed", "sleep 4; exit 3", simulated={SECONDS: "4", EXIT_CODE: "3"}),
    "crash-loop": Ending("deleted", "sleep 1; exit 1", "delete", _CRASHES, _ALWAYS, idle=True),
    "stuck-restart": Ending("deleted", action="break the image, then delete", spec=_ALWAYS, idle=True),
    "failed-pull": Ending(
        "deleted", action="delete", simulated={FAULT: "pull"}, image=ABSENT_IMAGE, idle=True
    ),
    "failed-init": Ending(
        "failed", simulated={FAULT: "init"}, spec={"initContainers": [container("setup", "sleep 3; exit 1")]}
    ),
    "sidecar": Ending("succeeded", "sleep 3", simulated={SECONDS: "6"}, spec={"initContainers": [_SIDECAR]}),
    "deletion": Ending("deleted", action="delete", simulated={}),
    "deletion-of-a-server": Ending("deleted", action="delete", simulated={}, spec=_ALWAYS),
    "clean-exit-on-deletion": Ending(
        "deleted",
        "trap 'sleep 3; exit 0' TERM; sleep 900 & wait",
        "delete",
        {STOP_SECONDS: "3", STOP_EXIT_CODE: "0"},
    ),
    "sigterm-ignored": Ending(
        "deleted", "sleep 900", "delete", {STOP_SECONDS: "900"}, {"terminationGracePeriodSeconds": 4}
    ),
    "forced-deletion": Ending("deleted", action="force", simulated={}),
    "eviction": Ending("deleted", action="evict", simulated={}),
    "eviction-by-the-kubelet": Ending("preempted", action="crowd out", resources={SEAT: 1}),
    "deadline": Ending("failed", simulated={}, spec={"activeDeadlineSeconds": 12}),
    "deadline-in-a-crash-loop": Ending(
        "failed",
        "sleep 1; exit 1",
        simulated=_CRASHES,
        spec={"activeDeadlineSeconds": 9, **_ALWAYS},
        idle=True,
    ),
    "refusal": Ending("failed", simulated={FAULT: "admission"}, gpus=64),
    "failed-gpu": Ending("succeeded", "sleep 14", "fail its GPU"),
}
_UNREACHABLE = {"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute"}
# The kubelet is killed under these and comes back. At last it is killed for good.
DISTURBED = {
    "outlives-a-restart": Ending("deleted"),
    "deleted-during-a-restart": Ending("deleted"),
    "finishes-during-a-restart": Ending("succeeded", "trap 'exit 0' USR1; sleep 900 & wait"),
    "dead-node": Ending(
        "deleted",
        spec={"terminationGracePeriodSeconds": 2, "tolerations": [_UNREACHABLE | {"tolerationSeconds": 0}]},
    ),
}
ENDINGS = UNDISTURBED | DISTURBED
