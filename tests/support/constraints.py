"""Builders for placement constraints and storage, and a probe for the nodes that a pod could take."""

from collections import defaultdict

import numpy as np

from streams.model import FitError
from tests.support.builders import manifest

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
DRIVER = "disks.example.com"
_STORAGE = "storage.k8s.io/v1"


def term(key, labels, **fields):
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels}, **fields}


def near(*terms):
    return {"podAffinity": {REQUIRED: list(terms)}}


def apart(*terms):
    return {"podAntiAffinity": {REQUIRED: list(terms)}}


def spread(key, labels, **fields):
    return [{"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", **term(key, labels), **fields}]


def listening(made, port, **fields):
    made["spec"]["containers"][0]["ports"] = [{"containerPort": port, "hostPort": port, **fields}]
    return made


def mounts(*claims):
    return [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]


def claim(
    name, storage_class="", *, namespace="ml", mode="ReadWriteOnce", size="10Gi", annotations=None, **spec
):
    spec |= {"storageClassName": storage_class, "accessModes": [mode]}
    spec["resources"] = {"requests": {"storage": size}}
    return manifest("v1", "PersistentVolumeClaim", name, namespace, annotations=annotations, spec=spec)


def volume(name, *, labels=None, on=None, mode="ReadWriteOnce", **spec):
    """`on` is (label, values), for its node affinity."""
    spec |= {"capacity": {"storage": "10Gi"}, "accessModes": [mode]}
    if not spec.keys() & {"csi", "nfs", "awsElasticBlockStore"}:
        spec["csi"] = {"driver": DRIVER, "volumeHandle": name}
    if on:
        expression = {"key": on[0], "operator": "In", "values": on[1]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}}
    return manifest("v1", "PersistentVolume", name, labels=labels, spec=spec)


def bound_claim(name, namespace="ml", *, mode="ReadWriteOnce", **options):
    """A volume and the claim that is bound to it."""
    volume_name, completed = f"{namespace}-{name}", {"pv.kubernetes.io/bind-completed": "yes"}
    return [
        volume(volume_name, mode=mode, claimRef={"namespace": namespace, "name": name}, **options),
        claim(name, namespace=namespace, mode=mode, annotations=completed, volumeName=volume_name),
    ]


def storage_class(name, provisioner=DRIVER, mode="WaitForFirstConsumer", *, zones=None):
    allowed = [{"matchLabelExpressions": [{"key": ZONE, "values": zones}]}] if zones else []
    fields = {"provisioner": provisioner, "volumeBindingMode": mode, "allowedTopologies": allowed}
    return manifest(_STORAGE, "StorageClass", name, **fields)


def csi_node(name, limits, topology_keys=None):
    """`limits` is by driver; None sets none."""
    drivers = [
        {"name": driver, "nodeID": name, "topologyKeys": topology_keys, "allocatable": {"count": limit}}
        for driver, limit in limits.items()
    ]
    return manifest(_STORAGE, "CSINode", name, spec={"drivers": drivers})


def reporting_driver(name):
    return manifest(_STORAGE, "CSIDriver", name, spec={"storageCapacity": True})


def capacity(name, class_name, labels, **sizes):
    fields = {"storageClassName": class_name, "nodeTopology": {"matchLabels": labels}, **sizes}
    return manifest(_STORAGE, "CSIStorageCapacity", name, "default", **fields)


class Probe:
    """Notes each node on which a Scenario would start a pod now, and refuses it."""

    def __init__(self, scenario):
        self._scenario = scenario
        self._session = scenario.engine.state.context.scheduler.session
        self._offered = defaultdict(set)
        self._session.policy.filters.append(self)
        self._session.policy.predicate_hooks.append(self._refuse)

    def feasible(self, pods):
        """The nodes by pod name. The pods are withdrawn afterwards."""
        self._offered.clear()
        self._scenario.apply(pods)
        found = {each["metadata"]["name"]: self._offered[each["metadata"]["uid"]] for each in pods}
        self._scenario.delete(pods)
        return found

    def obstacle(self, task):
        return None

    def rejections(self, task, *, future):
        return [("not now", np.ones(len(self._session.table.nodes), np.bool_))] if future else ()

    def _refuse(self, task, node):
        self._offered[task.uid].add(node.name)
        raise FitError(task, node, "probing")
