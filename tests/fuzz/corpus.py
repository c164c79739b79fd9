"""Small clusters of real-looking manifests, which between them hold every watched kind."""

from copy import deepcopy

from streams.kube.kinds import KINDS
from tests.support import constraints as rules
from tests.support import devices as d
from tests.support import submitters, training, workloads
from tests.support.builders import GPU, bound, finished, gang, manifest, members, node, pod, pod_group, queue
from tests.support.constraints import DRIVER, HOST, PREFERRED, REQUIRED, ZONE
from tests.support.gpus import DIALECTS

_APP = {"app": "train"}


def _nodes():
    return [node(name, labels={ZONE: f"zone-{name}", "nvidia.com/gpu.product": "A100"}) for name in "ab"]


def _dialect(dialect):
    waiting = deepcopy(dialect.pod)
    del waiting["spec"]["nodeName"], waiting["status"]
    waiting["metadata"] |= {"name": "next", "uid": "uid-next"}
    return [*dialect.objects, dialect.pod, waiting]


def _queues(kind):
    """A queue that has borrowed the cluster, and one that takes its share back."""
    limits = {"capability": {GPU: "16"}, "deserved": {GPU: "8"}, "guarantee": {"resource": {GPU: "2"}}}
    version = {"apiVersion": f"{kind.group}/{kind.versions[0]}"}
    borrowers = gang("borrower", 2, 8, queue="other")
    return [
        *_nodes(),
        queue("org") | version,
        queue("lab", weight=2, parent="org", **limits) | version,
        queue("other", reclaimable=True) | version,
        manifest("v1", "Namespace", "ml", labels={"slotstream/user": "alice"}),
        manifest("v1", "ResourceQuota", "quota", "ml", spec={"hard": {f"requests.{GPU}": "32"}}),
        *(bound(each, name, "07:00") for each, name in zip(borrowers, "ab", strict=True)),
        pod_group("owner", 2, queue="lab", minResources={GPU: "8"}, minTaskMember={"worker": 2}) | version,
        *members("owner", 2, 4, role="worker"),
    ]


def _preemption():
    budget = {"spec": {"selector": {"matchLabels": _APP}}, "status": {"disruptionsAllowed": 2}}
    limited = {"slotstream/time-limit": "1h", "slotstream/labels": "team=a,project=b"}
    return [
        *_nodes(),
        manifest("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=1000),
        manifest("policy/v1", "PodDisruptionBudget", "budget", "ml", **budget),
        bound(
            pod("low", 6, labels=_APP, annotations=limited, owner=("Job", "nightly-29540160")), "a", "07:30"
        ),
        bound(pod("high", 6, cpu=4, memory="8Gi", priority=2000, activeDeadlineSeconds=7200), "b", "07:00"),
        finished(bound(pod("done", 2), "b", "06:00"), "07:00"),
        pod("urgent", 8, priority=1000, priorityClassName="urgent"),
        *gang("large", 2, 8, annotations={"slotstream/topology": ZONE}),
        pod("short", 1, annotations={"slotstream/time-limit": "10m"}),
    ]


def _constraints():
    zones = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["zone-a", "zone-b"]}]}
    recent = {"matchExpressions": [{"key": "generation", "operator": "Gt", "values": ["3"]}]}
    places = {REQUIRED: {"nodeSelectorTerms": [zones]}, PREFERRED: [{"weight": 5, "preference": recent}]}
    liking = {PREFERRED: [{"weight": 10, "podAffinityTerm": rules.term(ZONE, _APP)}]}
    taints = [{"key": "gpu", "value": "yes", "effect": "NoSchedule"}]
    return [
        *_nodes(),
        node("c", labels={ZONE: "zone-a", "generation": "4"}, taints=taints),
        rules.listening(
            bound(pod("first", labels=_APP, affinity=rules.apart(rules.term(HOST, _APP))), "a"), 80
        ),
        rules.listening(pod("near", affinity=rules.near(rules.term(ZONE, _APP))), 80),
        pod("choosy", affinity={"nodeAffinity": places, "podAffinity": liking}, tolerations=taints),
        *gang("spread", 2, labels=_APP, topologySpreadConstraints=rules.spread(ZONE, _APP)),
        pod("soft", topologySpreadConstraints=rules.spread(ZONE, _APP, whenUnsatisfiable="ScheduleAnyway")),
    ]


def _submitters():
    checked = bound(pod("checked", annotations={"slotstream/user": "ann"}), "a")
    return [submitters.POLICY, submitters.binding(), *_nodes(), checked]


def _volumes():
    return [
        *_nodes(),
        rules.storage_class("zonal", zones=["zone-a"]),
        rules.csi_node("a", {DRIVER: 2}, [ZONE]),
        rules.reporting_driver(DRIVER),
        rules.capacity("room", "zonal", {ZONE: "zone-a"}, capacity="100Gi", maximumVolumeSize="50Gi"),
        *rules.bound_claim("data", on=(ZONE, ["zone-a"])),
        rules.claim("scratch", "zonal"),
        pod("reader", volumes=rules.mounts("data")),
        pod("writer", volumes=rules.mounts("scratch")),
    ]


def _devices():
    """Whole cards, partitions and a shared NIC, for claims of each form and for an extended resource."""
    taint = {"key": "xid", "value": "79", "effect": "NoSchedule"}
    rule = {"deviceSelector": {"pool": "a", "device": "gpu-3"}, "taint": taint}
    attributes = {"productName": d.A100, d.PCIE_ROOT: "pci0", "driverVersion": {"version": "580.1.0"}}
    policy = {"default": "4Gi", "validRange": {"min": "4Gi", "step": "4Gi"}}
    nic = d.device(
        "nic", allowMultipleAllocations=True, capacity={"memory": {"value": "40Gi", "requestPolicy": policy}}
    )
    own, running = d.claimant("running")
    result = {"request": "gpu", "driver": d.NVIDIA, "pool": "a", "device": "gpu-0"}
    holder = {"resource": "pods", "name": "running", "uid": running["metadata"]["uid"]}
    either = d.first_available("g", d.exactly("All", name="all"), d.exactly(name="one", tolerations=[taint]))
    three = d.exactly(1, d.has_profile("3g.20gb"), of="mig")
    return [
        *(node(name, 0) for name in "ab"),
        d.device_class(
            "gpu", f"'{d.PCIE_ROOT.partition('/')[0]}' in device.attributes", extendedResourceName=GPU
        ),
        d.device_class("mig", f"has(device.attributes['{d.NVIDIA}'].profile)"),
        d.device_class("nic", "device.driver == 'dra.net'"),
        manifest(d.API, "DeviceTaintRule", "rule", spec=rule),
        d.resource_slice("a", [d.device(f"gpu-{index}", attributes) for index in range(5)]),
        *d.mig_cards("b", 1, {name: d.PROFILES[name] for name in ("3g.20gb", "7g.40gb")}),
        d.resource_slice("fabric", [nic], driver="dra.net", allNodes=True),
        own | {"status": {"allocation": {"devices": {"results": [result]}}, "reservedFor": [holder]}},
        bound(running, "a", "07:00"),
        *d.claimant("pair", d.exactly(2), constraints=[{"matchAttribute": d.PCIE_ROOT}]),
        *d.claimant(
            "either", either, d.exactly(name="nic", of="nic", capacity={"requests": {"memory": "5Gi"}})
        ),
        *d.gang_with_claims("halves", 2, three),
        pod("plain", 1),
    ]


def _training(kind, roles, gang_scheduler):
    job = training.job(kind, roles, gpus=2) | {"status": {"conditions": training.conditions("Created")}}
    training.with_uids([job])
    pods = training.kubeflow_pods(job, gang_scheduler)
    for each in pods:
        each["spec"]["schedulerName"] = "slotstream"
    groups = [training.pod_group(job, gang_scheduler)] if gang_scheduler else []
    return [*_nodes(), job, *training.with_uids([*groups, *pods])]


def _controllers():
    train_job = manifest("trainer.kubeflow.org/v1alpha1", "TrainJob", "set", "ml")
    ray_job = manifest("ray.io/v1", "RayJob", "tune", "ml", spec={"shutdownAfterJobFinishes": True})
    sweep = workloads.batch_job("sweep", 2, 3, labels={"kueue.x-k8s.io/queue-name": "lab"})
    serving = {
        "startupPolicy": "LeaderReady",
        "leaderWorkerTemplate": {"workerTemplate": {"spec": pod("w")["spec"]}},
    }
    return [
        *_nodes(),
        train_job,
        workloads.owned(workloads.job_set("set", workloads.replicated_job("node", 1, 2)), train_job),
        *workloads.job_set_pods("set", "node", 2, 1),
        ray_job,
        workloads.owned(workloads.ray_cluster("ray", replicas=1), ray_job),
        *workloads.ray_pods("ray", 1),
        manifest("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "llm", "ml", spec=serving),
        workloads.lws_pod(0, 0, gpus=1),
        sweep,
        workloads.kueue_workload(sweep, 2),
        workloads.owned(pod("trial"), sweep),
        *(manifest("kubeflow.org/v1", kind, kind.lower(), "ml") for kind in ("XGBoostJob", "PaddleJob")),
        workloads.training_job("JAXJob", 1),
    ]


def _groups():
    policy = {"gang": {"minCount": 1}}
    leaf = {"tier": 1, "members": [{"type": "Node", "selector": {"regexMatch": {"pattern": "^[ab]$"}}}]}
    groups = {"podGroups": [{"name": "all", "policy": policy}]}
    return [
        *_nodes(),
        manifest("scheduling.k8s.io/v1beta1", "PodGroup", "native", "ml", spec={"schedulingPolicy": policy}),
        pod("native", schedulingGroup={"podGroupName": "native"}),
        manifest("scheduling.k8s.io/v1alpha1", "Workload", "first", "ml", spec=groups),
        pod("first", workloadRef={"name": "first", "podGroup": "all"}),
        manifest("scheduling.run.ai/v2alpha2", "PodGroup", "kai", "ml", spec={"minMember": 1}),
        pod("kai", annotations={"pod-group-name": "kai"}),
        manifest("topology.volcano.sh/v1alpha1", "HyperNode", "leaf", spec=leaf),
        pod_group("near", 2, networkTopology={"highestTierAllowed": 1}),
        *members("near", 2),
    ]


CLUSTERS = [
    _controllers(),
    _groups(),
    *map(_dialect, DIALECTS.values()),
    *(_queues(kind) for kind in KINDS.values() if kind.kind == "Queue"),
    _submitters(),
    _training("PyTorchJob", {"Master": 1, "Worker": 2}, None),
    _training("TFJob", {"PS": 1, "Worker": 2}, "scheduler-plugins"),
    _training("MPIJob", {"Launcher": 1, "Worker": 2}, "volcano"),
    *[_preemption(), _constraints(), _volumes(), _devices()] * 3,
]
