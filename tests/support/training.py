"""Job specs, small CRDs, and the pods that each training operator would make of a job."""

from copy import deepcopy

from streams.training import KFSpec, ReplicaSpec, generate_job
from streams.training.manifests.frameworks import framework_of

GPU = "nvidia.com/gpu"
KUBEFLOW_CRDS = ("pytorchjobs.kubeflow.org", "tfjobs.kubeflow.org", "mpijobs.kubeflow.org")
_LABEL = "training.kubeflow.org/"


def template(container, gpus=0, **fields):
    resources = {"resources": {"limits": {GPU: gpus}}} if gpus else {}
    return {"spec": {"containers": [{"name": container, "image": "train:1", **resources, **fields}]}}


def spec(kind, roles, gpus=0, **fields):
    """`roles` maps each to its count. Launchers and parameter servers get no GPUs."""
    container = framework_of(kind).container
    replicas = {
        role: ReplicaSpec(count, template=template(container, 0 if role in ("Launcher", "PS") else gpus))
        for role, count in roles.items()
    }
    return KFSpec(kind, replicas, **fields)


def job(kind, roles, gpus=0, name="tune", labels=None, mpi_version="v2beta1", **fields):
    return generate_job(name, "default", labels or {}, spec(kind, roles, gpus, **fields), mpi_version)


def replica_specs(manifest):
    return next(value for key, value in manifest["spec"].items() if key.endswith("ReplicaSpecs"))


def kubeflow_definition(kind, version="v1"):
    """A CRD with the real one's field names down to the containers, and some of its defaults and rules."""
    framework = framework_of(kind, version)

    def fields(**properties):
        return {"type": "object", "properties": properties}

    def open_fields(**properties):
        return fields(**properties) | {"x-kubernetes-preserve-unknown-fields": True}

    text, number = {"type": "string"}, {"type": "integer"}
    ports = {"type": "array", "items": open_fields(protocol=text | {"default": "TCP"})}
    pod = open_fields(containers={"type": "array", "items": open_fields(ports=ports)})
    role = fields(replicas=number, restartPolicy=text, template=fields(metadata=open_fields(), spec=pod))
    fixed = {"x-kubernetes-validations": [{"rule": "self == oldSelf", "message": "queue is immutable"}]}
    policy = fields(
        **dict.fromkeys(("backoffLimit", "activeDeadlineSeconds", "ttlSecondsAfterFinished"), number),
        cleanPodPolicy=text,
        suspend={"type": "boolean", "default": False},
        schedulingPolicy=fields(minAvailable=number, priorityClass=text, queue=text | fixed),
    )
    own = {name: {"x-kubernetes-preserve-unknown-fields": True} for name in framework.own_fields}
    if version == "v2beta1":
        own["launcherCreationPolicy"] = text | {"default": "AtStartup"}
    roles = {framework.replica_field: {"type": "object", "additionalProperties": role}}
    schema = fields(spec=fields(runPolicy=policy, **own, **roles), status=open_fields())
    plural = f"{framework.kind.lower()}s"
    served = {"name": version, "served": True, "storage": True, "subresources": {"status": {}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.kubeflow.org"},
        "spec": {
            "group": "kubeflow.org",
            "scope": "Namespaced",
            "names": {"kind": framework.kind, "plural": plural},
            "versions": [served | {"schema": {"openAPIV3Schema": schema}}],
        },
    }


def conditions(*entries):
    """Each is a type, or `Type=False`."""
    pairs = (entry.partition("=") for entry in entries)
    return [{"type": kind, "status": status or "True", "reason": f"Job{kind}"} for kind, _, status in pairs]


def _owner(manifest):
    metadata = manifest["metadata"]
    uid = metadata.get("uid", f"uid-{metadata['name']}")
    identity = {key: manifest[key] for key in ("apiVersion", "kind")}
    return identity | {"name": metadata["name"], "uid": uid, "controller": True}


def _batch_job(name):
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}}


def _pod(manifest, name, pod_template, labels, annotations=None, owner=None):
    made = deepcopy(pod_template)
    metadata = made.setdefault("metadata", {})
    metadata |= {
        "name": name,
        "namespace": manifest["metadata"].get("namespace", "default"),
        "labels": metadata.get("labels", {}) | labels,
        "annotations": metadata.get("annotations", {}) | (annotations or {}),
        "ownerReferences": [_owner(owner or manifest)],
    }
    for container in made["spec"]["containers"]:
        # As the API server does on admission.
        if limits := container.get("resources", {}).get("limits"):
            container["resources"]["requests"] = limits | container["resources"].get("requests", {})
    return {"apiVersion": "v1", "kind": "Pod", **made}


def kubeflow_pods(manifest, gang_scheduler=None):
    """`gang_scheduler` is the operator's setting: None, `volcano` or `scheduler-plugins`."""
    name, pods = manifest["metadata"]["name"], []
    mpi_operator = manifest["apiVersion"].endswith("v2beta1")
    for written, replicas in replica_specs(manifest).items():
        role = written.lower()
        for index in range(replicas.get("replicas", 1)):
            labels = {"job-name": name, "replica-index": str(index)}
            pod_name, owner = f"{name}-{role}-{index}", None
            if role == "launcher":
                del labels["replica-index"]
                pod_name = f"{name}-launcher"
            if mpi_operator:
                labels |= {"operator-name": "mpi-operator", "job-role": role}
                if role == "launcher":
                    pod_name, owner = f"{pod_name}-x7k2p", _batch_job(pod_name)
            else:
                labels |= {"operator-name": f"{manifest['kind'].lower()}-controller", "replica-type": role}
                labels |= {"job-role": "master"} if role in ("master", "chief", "launcher") else {}
            labels, annotations = {_LABEL + key: value for key, value in labels.items()}, {}
            if gang_scheduler == "volcano":
                annotations = {"scheduling.k8s.io/group-name": name}
                annotations |= {} if mpi_operator else {"volcano.sh/task-spec": role}
            elif gang_scheduler:
                labels["scheduling.x-k8s.io/pod-group"] = name
            pods.append(_pod(manifest, pod_name, replicas["template"], labels, annotations, owner))
    return pods


def pod_group(manifest, gang_scheduler, name=None, min_member=None):
    """By default, the one that a Kubeflow operator makes."""
    policy = manifest["spec"].get("runPolicy", {}).get("schedulingPolicy", {})
    members = min_member or policy.get("minAvailable") or len(kubeflow_pods(manifest))
    volcano = gang_scheduler == "volcano"
    return {
        "apiVersion": "scheduling.volcano.sh/v1beta1" if volcano else "scheduling.x-k8s.io/v1alpha1",
        "kind": "PodGroup",
        "metadata": {
            "name": name or manifest["metadata"]["name"],
            "namespace": manifest["metadata"].get("namespace", "default"),
            "ownerReferences": [_owner(manifest)],
        },
        "spec": {"minMember": members, **({"queue": policy.get("queue", "default")} if volcano else {})},
    }


def job_set_pods(manifest, role, count, pod_template, annotations=None):
    """Of a JobSet, or of the TrainJob that made one."""
    name = manifest["metadata"]["name"]
    keys = {"jobset-name": name, "replicatedjob-name": role, "job-index": "0"}
    labels = {f"jobset.sigs.k8s.io/{key}": value for key, value in keys.items()}
    owner = _batch_job(f"{name}-{role}-0")
    return [
        _pod(manifest, f"{name}-{role}-0-{index}-b4zq9", pod_template, labels, annotations, owner)
        for index in range(count)
    ]


def volcano_group_name(manifest):
    return f"{manifest['metadata']['name']}-{_owner(manifest)['uid']}"


def volcano_job_pods(manifest):
    name, pods = manifest["metadata"]["name"], []
    for task in manifest["spec"]["tasks"]:
        for index in range(task["replicas"]):
            keys = {"job-name": name, "task-spec": task["name"], "task-index": str(index)}
            labels = {f"volcano.sh/{key}": value for key, value in keys.items()}
            annotations = labels | {"scheduling.k8s.io/group-name": volcano_group_name(manifest)}
            pods.append(
                _pod(manifest, f"{name}-{task['name']}-{index}", task["template"], labels, annotations)
            )
    return pods


def with_uids(manifests, generation=1):
    """For the engine, where no API server gives them out."""
    for each in manifests:
        metadata = each["metadata"]
        metadata.setdefault("uid", f"{each['kind']}-{metadata['name']}-{generation}")
    return manifests
