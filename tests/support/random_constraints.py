"""Seeded clusters and pods with every kind of hard constraint, all valid for the API server."""

import random

from tests.support.builders import GPU, bound, manifest, node, pod
from tests.support.constraints import (
    DRIVER,
    HOST,
    REQUIRED,
    SELECTED_NODE,
    ZONE,
    bound_claim,
    capacity,
    claim,
    csi_node,
    mounts,
    reporting_driver,
    storage_class,
    volume,
)

KINDS = ("selectors", "taints", "resources", "ports", "affinity", "anti_affinity", "spread", "volumes")
NAMESPACES = ("red", "blue", "green")
_OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"
_ZONES = ["a", "b", "c"]
_NODE_LABELS = {
    ZONE: _ZONES,
    "rack": ["r1", "r2", "r3", "r4", ""],
    "generation": ["1", "2", "10", "007", "new"],
}
_POD_LABELS = {"app": ["web", "db", "cache", "train"], "version": ["1", "2"]}
_TAINT_KEYS = ["dedicated", "maintenance"]
_EFFECTS = ["NoSchedule", "NoExecute", "PreferNoSchedule"]
_LOCAL_DRIVER, _EBS = "local.example.com", "ebs.csi.aws.com"
_MOST_PODS = {"labelSelector": {"matchExpressions": [{"key": "app", "operator": "Exists"}]}}
_ANYWHERE = [{"operator": "Exists"}]


class Generator(random.Random):
    def __init__(self, seed, nodes):
        super().__init__(seed)
        self.node_names = [f"n{index}" for index in range(nodes)]
        self.claims = {name: [] for name in NAMESPACES}

    def chance(self, share):
        return self.random() < share

    def some(self, items, least=1, most=2):
        return self.sample(list(items), self.randint(least, most))

    def several(self, make, least=1, most=2):
        return [make() for _ in range(self.randint(least, most))]

    def labels(self, choices):
        return {key: self.choice(values) for key, values in choices.items() if self.chance(0.85)}

    def cluster(self):
        """Everything but pods."""
        made = [self.namespace(name) for name in NAMESPACES]
        for name in self.node_names:
            made += [self.node(name), self.csi_node(name), self.capacity(name)]
        made += [
            storage_class("anywhere"),
            storage_class("zonal", zones=self.some(_ZONES)),
            storage_class("local", _LOCAL_DRIVER),
            storage_class("legacy", "kubernetes.io/aws-ebs"),
            storage_class("immediate", mode="Immediate"),
            reporting_driver(_LOCAL_DRIVER),
            capacity("zone", "local", {ZONE: self.choice(_ZONES)}, capacity="15Gi"),
        ]
        for namespace, names in self.claims.items():
            names += [f"claim{index}" for index in range(16)]
            made += [each for name in names for each in self.claim(name, namespace)]
        return made

    def namespace(self, name):
        return manifest("v1", "Namespace", name, labels={"team": self.choice(["x", "y"])})

    def node(self, name):
        labels = self.labels(_NODE_LABELS) | ({_OLD_ZONE: self.choice(_ZONES)} if self.chance(0.15) else {})
        taints = [
            {"key": key, "value": self.choice(["", "yes"]), "effect": self.choice(_EFFECTS)}
            for key in _TAINT_KEYS
            if self.chance(0.25)
        ]
        return node(
            name,
            self.choice([0, 4, 8]),
            cpu=self.choice(["3500m", 8, 16]),
            memory=self.choice(["8Gi", "16G", "64Gi"]),
            pods=self.choice([2, 4, *[110] * 6]),
            resources={"ephemeral-storage": self.choice(["5Gi", "50Gi"])},
            labels=labels,
            taints=taints,
            unschedulable=self.chance(0.12),
        )

    def csi_node(self, name):
        return csi_node(name, {each: self.choice([None, 0, 1, 2, 3]) for each in self.some([DRIVER, _EBS])})

    def capacity(self, name):
        sizes = {
            field: self.choice(["5Gi", "20Gi", "1Ti"])
            for field in self.some(["capacity", "maximumVolumeSize"], 0)
        }
        return capacity(name, "local", {HOST: name}, **sizes)

    def claim(self, name, namespace):
        """A claim, with its volume if it has one."""
        options = self.choice(
            [
                {},
                {"on": (ZONE, self.some(_ZONES))},
                {"on": (HOST, self.some(self.node_names, 1, 5))},
                {"labels": {self.choice([ZONE, _OLD_ZONE]): "__".join(self.some(_ZONES))}},
                {"mode": "ReadWriteOncePod"},
                {"nfs": {"server": "files.invalid", "path": "/"}},
                {"awsElasticBlockStore": {"volumeID": f"vol-{self.getrandbits(32):x}"}},
            ]
        )
        if self.chance(0.55):
            return bound_claim(name, namespace, **options)
        if self.chance(0.06):
            return [
                volume(f"{namespace}-{name}"),
                claim(name, "anywhere", namespace=namespace, volumeName=f"{namespace}-{name}"),
            ]
        class_name = self.choice(
            ["anywhere", "zonal", "local", "local", "legacy"] * 2 + ["immediate", "gone"]
        )
        selected = {SELECTED_NODE: self.choice(self.node_names)} if self.chance(0.15) else {}
        size = self.choice(["5Gi", "10Gi", "100Gi"])
        return [claim(name, class_name, namespace=namespace, size=size, annotations=selected)]

    def resident(self, name):
        """A pod that is on a node, whatever its constraints say."""
        kinds = [
            kind
            for kind, share in (("ports", 0.4), ("volumes", 0.4), ("anti_affinity", 0.1))
            if self.chance(share)
        ]
        made = self.pod(name, kinds)
        made["spec"]["containers"][0]["resources"] = self.requests(0.25)
        return bound(made, self.choice(self.node_names))

    def pod(self, name, kinds):
        made = pod(name, 0, namespace=self.choice(NAMESPACES), labels=self.labels(_POD_LABELS))
        made["spec"] |= {"schedulerName": "default-scheduler", "tolerations": _ANYWHERE, "affinity": {}}
        made["spec"]["containers"][0]["image"] = "none"
        for kind in kinds:
            getattr(self, f"add_{kind}")(made["spec"], made["metadata"])
        return made

    def requirement(self, choices, operators):
        key, operator = self.choice(list(choices)), self.choice(operators)
        if operator in ("Gt", "Lt"):
            return {"key": "generation", "operator": operator, "values": [self.choice(["1", "2", "7"])]}
        values = self.some(choices[key]) if operator in ("In", "NotIn") else []
        return {"key": key, "operator": operator, "values": values}

    def node_term(self):
        operators = ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
        made = {"matchExpressions": self.several(lambda: self.requirement(_NODE_LABELS, operators), 0)}
        if self.chance(0.3):
            field = {"operator": self.choice(["In", "NotIn"]), "values": [self.choice(self.node_names)]}
            made["matchFields"] = [{"key": "metadata.name", **field}]
        return made

    def add_selectors(self, spec, metadata):
        if self.chance(0.4):
            key = self.choice(list(_NODE_LABELS))
            spec["nodeSelector"] = {key: self.choice(_NODE_LABELS[key])}
        if self.chance(0.7) or "nodeSelector" not in spec:
            spec["affinity"]["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": self.several(self.node_term)}}

    def toleration(self):
        made = {"key": self.choice([*_TAINT_KEYS, "node.kubernetes.io/unschedulable", ""])}
        made["effect"] = self.choice(["", *_EFFECTS])
        if made["key"] and self.chance(0.5):
            return made | {"operator": self.choice(["", "Equal"]), "value": self.choice(["", "yes"])}
        return made | {"operator": "Exists"}

    def add_taints(self, spec, metadata):
        spec["tolerations"] = self.several(self.toleration, 0, 3)

    def requests(self, scale=1):
        amounts = {
            "cpu": f"{int(self.choice([500, 1500, 3500, 6000]) * scale)}m",
            "memory": f"{int(self.choice([1024, 4096, 8192]) * scale)}Mi",
            "ephemeral-storage": f"{int(self.choice([1024, 5120]) * scale)}Mi",
            GPU: str(int(self.choice([1, 2, 4]) * scale)),
        }
        asked = {name: amounts[name] for name in self.some(amounts, 1, 3)}
        # The API server copies a limit that stands alone into the requests.
        return {"limits": asked} if GPU in asked or self.chance(0.3) else {"requests": asked}

    def container(self, name, *, sidecar=False, **fields):
        return {"name": name, "image": "none", **({"restartPolicy": "Always"} if sidecar else {}), **fields}

    def add_resources(self, spec, metadata):
        spec["containers"][0]["resources"] = self.requests()
        if self.chance(0.3):
            spec["containers"].append(self.container("second", resources=self.requests()))
        spec.setdefault("initContainers", []).extend(
            self.container(f"init{index}", sidecar=self.chance(0.5), resources=self.requests())
            for index in range(self.randint(0, 3))
        )

    def add_ports(self, spec, metadata):
        number = self.choice([80, 443])
        port = {"containerPort": number, "protocol": self.choice(["TCP", "TCP", "TCP", "UDP"])}
        if self.chance(0.2):
            spec["hostNetwork"] = True
        elif self.chance(0.95):
            port |= {"hostPort": number, "hostIP": self.choice(["", "0.0.0.0", "10.1.1.1", "10.1.1.2"])}
        if self.chance(0.75):
            spec["containers"][0]["ports"] = [port]
        else:
            listener = self.container("listener", sidecar=self.chance(0.7), ports=[port])
            spec.setdefault("initContainers", []).append(listener)

    def pod_selector(self):
        """The fields that choose pods by label."""
        if self.chance(0.1):
            return self.choice([{}, {"labelSelector": {}}])
        apps = {"app": [*_POD_LABELS["app"], "unheard-of"]}
        if self.chance(0.6):
            made = {"labelSelector": {"matchLabels": {"app": self.choice(apps["app"])}}}
        else:
            operators = ["In", "In", "NotIn", "Exists", "DoesNotExist"]
            made = {"labelSelector": {"matchExpressions": [self.requirement(apps, operators)]}}
        return made | ({"matchLabelKeys": ["version"]} if self.chance(0.3) else {})

    def pod_term(self, keys):
        made = {"topologyKey": self.choice(keys), **self.pod_selector()}
        if "matchLabelKeys" in made and self.chance(0.5):
            made["mismatchLabelKeys"] = made.pop("matchLabelKeys")
        if self.chance(0.3):
            made["namespaces"] = self.some(NAMESPACES)
        if self.chance(0.35):
            made["namespaceSelector"] = self.choice([{}, {"matchLabels": {"team": self.choice(["x", "y"])}}])
        return made

    def add_affinity(self, spec, metadata):
        terms = [self.pod_term([HOST, ZONE, "rack"])]
        if self.chance(0.15):
            metadata["labels"]["app"] = "unheard-of"
            terms[0]["labelSelector"] = {"matchLabels": {"app": "unheard-of"}}
        if self.chance(0.3):
            terms.append(
                self.pod_term([ZONE]) if self.chance(0.5) else terms[0] | {"topologyKey": "generation"}
            )
        spec["affinity"]["podAffinity"] = {REQUIRED: terms}

    def add_anti_affinity(self, spec, metadata):
        terms = self.several(lambda: self.pod_term([HOST, HOST, ZONE, "rack"]))
        spec["affinity"]["podAntiAffinity"] = {REQUIRED: terms}

    def add_spread(self, spec, metadata):
        constraints = spec["topologySpreadConstraints"] = []
        for key in self.some([HOST, ZONE, "rack"]) if self.chance(0.6) else [ZONE]:
            # The least crowded domain matters only if every domain has matching pods.
            selector = self.pod_selector() if self.chance(0.5) else _MOST_PODS
            made = {"topologyKey": key, "maxSkew": self.choice([1, 1, 2]), **selector}
            made["whenUnsatisfiable"] = "DoNotSchedule" if self.chance(0.9) else "ScheduleAnyway"
            if made["whenUnsatisfiable"] == "DoNotSchedule" and self.chance(0.4):
                made["minDomains"] = self.choice([2, 3, 4, 50])
            for policy in self.some(["nodeAffinityPolicy", "nodeTaintsPolicy"]):
                made[policy] = self.choice(["Honor", "Ignore"])
            constraints.append(made)

    def add_volumes(self, spec, metadata):
        names = self.some([*self.claims[metadata["namespace"]], "missing"])
        spec["volumes"] = [*mounts(*names), {"name": "scratch", "emptyDir": {}}]
