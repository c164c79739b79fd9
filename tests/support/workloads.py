"""Objects and pods as the controllers of JobSets, LeaderWorkerSets, Ray, Kubeflow and Kueue make them."""

from tests.support.builders import manifest, node, pod

LWS = "leaderworkerset.sigs.k8s.io/"
JOB_SET = "jobset.sigs.k8s.io/"
KUEUE = "kueue.x-k8s.io/"


def nodes(count, gpus=8):
    return [node(f"n{index}", gpus) for index in range(count)]


def owned(made, owner):
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    return made | {"metadata": made["metadata"] | {"ownerReferences": [reference]}}


def batch_job(name, parallelism, completions=None, labels=None, **status):
    spec = {"parallelism": parallelism, "completions": completions}
    return manifest("batch/v1", "Job", name, "ml", labels=labels, spec=spec, status=status)


def job_set(name, *replicated, **spec):
    spec = {"replicatedJobs": list(replicated), **spec}
    return manifest("jobset.x-k8s.io/v1alpha2", "JobSet", name, "ml", spec=spec)


def replicated_job(name, replicas, pods, **fields):
    template = {"spec": {"parallelism": pods, "completions": pods}}
    return {"name": name, "replicas": replicas, "template": template, **fields}


def job_set_pods(name, step, count, gpus=8):
    labels = {f"{JOB_SET}jobset-name": name, f"{JOB_SET}replicatedjob-name": step}
    return [
        pod(f"{name}-{step}-{index}", gpus, labels=labels, owner=("Job", f"{name}-{step}-{index % 2}"))
        for index in range(count)
    ]


def lws_pod(group, worker, size=2, gpus=8, annotations=None):
    labels = {f"{LWS}name": "llm", f"{LWS}group-index": str(group), f"{LWS}worker-index": str(worker)}
    name, owner = (f"llm-{group}-{worker}", f"llm-{group}") if worker else (f"llm-{group}", "llm")
    marks = {f"{LWS}size": str(size), **(annotations or {})}
    return pod(name, gpus, labels=labels, annotations=marks, owner=("StatefulSet", owner))


def ray_cluster(name, **group):
    return manifest("ray.io/v1", "RayCluster", name, "ml", spec={"workerGroupSpecs": [group]})


def ray_pods(name, workers):
    def one(suffix, node_type, gpus):
        labels = {"ray.io/cluster": name, "ray.io/node-type": node_type}
        return pod(f"{name}-{suffix}", gpus, labels=labels, owner=("RayCluster", name))

    return [one("head", "head", 0), *(one(index, "worker", 8) for index in range(workers))]


def training_job(kind, workers, restart_policy="OnFailure", *, suspend=False, annotations=None, **status):
    field = {"TFJob": "tfReplicaSpecs", "PyTorchJob": "pytorchReplicaSpecs", "JAXJob": "jaxReplicaSpecs"}[
        kind
    ]
    template = {"spec": {"containers": [{"name": "main"}]}}
    role = {"replicas": workers, "restartPolicy": restart_policy, "template": template}
    spec = {field: {"Worker": role}, "runPolicy": {"suspend": suspend}}
    return manifest("kubeflow.org/v1", kind, "train", "ml", annotations=annotations, spec=spec, status=status)


def training_pods(kind, workers):
    marks = {"job-name": "train", "operator-name": f"{kind.lower()}-controller", "replica-type": "worker"}
    labels = {f"training.kubeflow.org/{key}": value for key, value in marks.items()}
    return [pod(f"train-{index}", 8, labels=labels, owner=(kind, "train")) for index in range(workers)]


def ray_job(name, *, shuts_down=True, suspend=False, annotations=None, **status):
    spec = {"shutdownAfterJobFinishes": shuts_down, "suspend": suspend}
    return manifest("ray.io/v1", "RayJob", name, "ml", annotations=annotations, spec=spec, status=status)


def kueue_workload(owner, count, cluster_queue="research"):
    admission = {"clusterQueue": cluster_queue, "podSetAssignments": [{"count": count}]}
    made = manifest("kueue.x-k8s.io/v1beta1", "Workload", "job-x", "ml", status={"admission": admission})
    return owned(made, owner)
