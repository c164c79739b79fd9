"""Users of a cluster with the chart's policies, and an object of each kind, written without the table's paths."""

import copy
import json
from collections.abc import Callable
from dataclasses import dataclass

import yaml

from tests.support.servers.helm import CHART, helm
from tools.stack.admin import Admin
from tools.stack.manifests import manifest, pod
from tools.stack.processes import wait_until

USER, SECOND_KEY = "slotstream/user", "example.com/owner"
ALICE, BOB = "alice@example.com", "bob"
OPERATOR = "system:serviceaccount:kubeflow:training-operator"
DRIVER = "system:serviceaccount:denying:spark"
ACCOUNTS = (ALICE, BOB, OPERATOR, DRIVER)
CONFIG = {"accounting": {"userKeys": [USER, SECOND_KEY]}}


def named(user, key=USER, part="annotations"):
    return {part: {key: user}} if user else {}


class User(Admin):
    def attempt(self, made):
        """The answer to a dry run of a creation."""
        return self.send("POST", f"{self.path(made).rpartition('/')[0]}?dryRun=All", made)

    def attempt_patch(self, made, changes, subresource=""):
        return self.send("PATCH", f"{self.path(made)}/{subresource}".rstrip("/") + "?dryRun=All", changes)


def refusal(answer):
    """The policy's message, or "" if the request was admitted. Any other failure is the test's fault."""
    if answer.status < 300:
        return ""
    message = answer.json()["message"]
    assert answer.status == 403 and "denied request: " in message, message
    return message.partition("denied request: ")[2]


class Cluster:
    def __init__(self, plane):
        self.admin = plane
        self.alice, self.bob, self.operator, self.driver = (
            User(plane.url, plane.certificate, plane.tokens[name]) for name in ACCOUNTS
        )

    def kubeconfig(self, user):
        return self.admin.write_kubeconfig(self.admin.folder / user, {"token": self.admin.tokens[user]})

    def install(self, release, **submitters):
        """Create the release's policies, as Helm renders them after asking this server what it serves."""
        arguments = ("--dry-run=server", "--show-only", "templates/submitters.yaml")
        done = helm(
            "template",
            release,
            CHART,
            *arguments,
            kubeconfig=self.admin.kubeconfig,
            config=CONFIG,
            submitters=submitters,
        )
        assert done.returncode == 0, done.stderr
        for each in filter(None, yaml.load_all(done.stdout, yaml.CSafeLoader)):
            self.admin.create(each)

    def wait_for_policies(self):
        def in_force():
            denied, stamped, warned = (
                self.alice.attempt(pod("probe", namespace=name))
                for name in ("denying", "stamping", "warning")
            )
            return (
                b"say who pays" in denied.data
                and USER.encode() in stamped.data
                and "Warning" in warned.headers
            )

        wait_until(in_force, "the policies to take effect", 30)
        for case in CASES:
            # Mutation refuses a new CRD's objects until the server has loaded its schema.
            probe = case.make("stamping", ALICE)
            wait_until(
                lambda probe=probe: self.alice.attempt(probe).status != 503, f"the schema of {case.kind}"
            )


@dataclass(frozen=True)
class Case:
    api_version: str
    kind: str
    fields: Callable
    """Takes two functions, each of which gives some metadata: `own` where the pods' user is to be named, and
    `other` wherever else a name could be slipped in."""
    shared: bool = False

    @property
    def name(self):
        return f"{self.kind}-{self.api_version.split('/')[0]}".lower().replace(".", "-")

    def make(self, namespace, user, forged=None, at=-1):
        """The object naming `user`, with the metadata `forged` merged into its place number `at`."""
        places = []

        def place(metadata):
            if len(places) == at:
                for part, values in forged.items():
                    metadata[part] = metadata.get(part, {}) | values
            places.append(metadata)
            return metadata

        made = manifest(self.api_version, self.kind, self.name, namespace)
        made["metadata"] |= place({})
        fields = self.fields(lambda **more: place(named(user) | copy.deepcopy(more)), lambda: place({}))
        return json.loads(json.dumps(made | fields)) if at < len(places) else None

    def forgeries(self, namespace, user, forged):
        """The object once for each place, with `forged` there alone."""
        at = 0
        while made := self.make(namespace, user, forged, at):
            yield made
            at += 1


def template(metadata, restart="Never"):
    spec = pod("", nodeName="a", restartPolicy=restart)["spec"]
    return {"metadata": metadata, "spec": spec} if metadata else {"spec": spec}


def selected(app, flat=False):
    labels = {"app": app}
    selector = labels if flat else {"matchLabels": labels}
    return lambda own, _: {"spec": {"selector": selector, "template": template(own(labels=labels), "Always")}}


def job(metadata):
    return {"spec": {"template": template(metadata)}}


def replicas(field):
    return lambda own, _: {
        "spec": {field: {role: {"template": template(own())} for role in ("Master", "Worker")}}
    }


def ray(own, other):
    groups = [{"template": template(own()), "replicas": 1, **other()} for _ in range(3)]
    return {"headGroupSpec": groups[0], "workerGroupSpecs": groups[1:]}


def ray_job(own, other):
    return {"entrypoint": "train", "rayClusterSpec": ray(own, other), "submitterPodTemplate": template(own())}


def replicated(own, other):
    return {"replicatedJobs": [{"template": {"metadata": other(), **job(own())}} for _ in range(2)]}


def runtime(other):
    return {"template": {"metadata": other(), "spec": replicated(other, other)}}


def train_job(own, other):
    patches = [{"manager": name, "trainingRuntimeSpec": runtime(other)} for name in "ab"]
    overrides = [{"targetJobs": [{"name": "node"}], "metadata": own()}]
    return {
        "spec": {
            "trainer": {"image": "a"},
            "podTemplateOverrides": overrides,
            "runtimePatches": patches,
            **other(),
        }
    }


def spark(own, other):
    return {
        "mode": "cluster",
        "driver": {"template": template(other()), **own()},
        "executor": {"instances": 2},
    }


def workflow(own, other):
    steps = [
        {"name": "plain", "metadata": other(), "container": {"args": ["{{workflow.name}}"]}},
        {"name": "steps", "steps": [[{"inline": {"metadata": other()}}]]},
        {"name": "dag", "dag": {"tasks": [{"inline": {"Metadata": other()}}]}},
    ]
    defaults = {"templateDefaults": {"metadata": other()}, "artifactGC": {"podMetadata": other()}}
    return {"templates": steps, **defaults} | ({"podMetadata": found} if (found := own()) else {})


def stored(other):
    return {
        "storedTemplates": {"namespaced/a/b": {"metadata": other()}},
        "storedWorkflowTemplateSpec": {"podMetadata": other()},
    }


def tasks(own):
    return {"tasks": [{"template": template(own())} for _ in range(2)]}


def nothing(_own, _other):
    return {"spec": {}}


BUILT_IN = [
    Case("v1", "ReplicationController", selected("rc", flat=True)),
    *(
        Case("apps/v1", kind, selected(kind))
        for kind in ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet")
    ),
    Case("batch/v1", "Job", lambda own, _: job(own())),
    Case(
        "batch/v1", "CronJob", lambda own, _: {"spec": {"schedule": "0 0 * * *", "jobTemplate": job(own())}}
    ),
]
CASES = [
    *BUILT_IN,
    Case("apps/v1", "ControllerRevision", lambda _, other: {"revision": 1, "data": job(other())}),
    *(
        Case("kubeflow.org/v1", kind, replicas(f"{prefix}ReplicaSpecs"))
        for kind, prefix in {
            "PyTorchJob": "pytorch",
            "TFJob": "tf",
            "MPIJob": "mpi",
            "XGBoostJob": "xgb",
            "PaddleJob": "paddle",
            "JAXJob": "jax",
            "MXJob": "mx",
        }.items()
    ),
    Case("jobset.x-k8s.io/v1alpha2", "JobSet", lambda own, other: {"spec": replicated(own, other)}),
    Case("trainer.kubeflow.org/v1alpha1", "TrainJob", train_job),
    Case("trainer.kubeflow.org/v1alpha1", "TrainingRuntime", lambda _, other: {"spec": runtime(other)}, True),
    Case(
        "leaderworkerset.x-k8s.io/v1",
        "LeaderWorkerSet",
        lambda own, _: {
            "spec": {
                "leaderWorkerTemplate": {"leaderTemplate": template(own()), "workerTemplate": template(own())}
            }
        },
    ),
    Case("ray.io/v1", "RayCluster", lambda *places: {"spec": ray(*places)}),
    Case("ray.io/v1", "RayJob", lambda *places: {"spec": ray_job(*places)}),
    Case("ray.io/v1", "RayService", lambda *places: {"spec": {"rayClusterConfig": ray(*places)}}),
    Case("ray.io/v1", "RayCronJob", lambda *places: {"spec": {"jobTemplate": ray_job(*places)}}),
    Case("sparkoperator.k8s.io/v1beta2", "SparkApplication", lambda *places: {"spec": spark(*places)}),
    Case(
        "sparkoperator.k8s.io/v1beta2",
        "ScheduledSparkApplication",
        lambda *places: {"spec": {"template": spark(*places)}},
    ),
    Case(
        "sparkoperator.k8s.io/v1alpha1",
        "SparkConnect",
        lambda own, _: {"spec": {"server": {"template": template(own())}}},
    ),
    Case(
        "argoproj.io/v1alpha1",
        "Workflow",
        lambda own, other: {"spec": workflow(own, other), "status": stored(other)},
    ),
    Case(
        "argoproj.io/v1alpha1", "CronWorkflow", lambda *places: {"spec": {"workflowSpec": workflow(*places)}}
    ),
    Case("argoproj.io/v1alpha1", "WorkflowTemplate", lambda _, other: {"spec": workflow(other, other)}, True),
    Case("batch.volcano.sh/v1alpha1", "Job", lambda own, _: {"spec": tasks(own)}),
    Case(
        "batch.volcano.sh/v1alpha1", "CronJob", lambda own, _: {"spec": {"jobTemplate": {"spec": tasks(own)}}}
    ),
    Case("flow.volcano.sh/v1alpha1", "JobTemplate", lambda _, other: {"spec": tasks(other)}, True),
    Case(
        "flow.volcano.sh/v1alpha1",
        "JobFlow",
        lambda _, other: {"spec": {"flows": [{"patch": {"jobSpec": tasks(other)}}]}},
    ),
    Case(
        "kueue.x-k8s.io/v1beta1",
        "Workload",
        lambda own, _: {"spec": {"podSets": [{"template": template(own())}]}},
    ),
    Case("scheduling.run.ai/v2alpha2", "PodGroup", nothing),
    Case("scheduling.volcano.sh/v1beta1", "PodGroup", nothing),
    Case("scheduling.x-k8s.io/v1alpha1", "PodGroup", nothing),
]
