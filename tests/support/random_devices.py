"""Small random clusters with DRA devices, and claims on them. Each seed has its own nodes, driver and class.

What kube-scheduler judges keeps clear of these faults and quirks of its allocator in 1.34.3:
- For the nth device of a request it checks the capacity of the nth device of the slice, and crashes if there
  is none. So slices are padded, and where capacity is asked for, each slice and request has one device.
- It keeps the counters of a partition that a taint or a constraint has ruled out.
- It compares the addresses of distinct attributes, not their values.
- It gives up on the whole pod if, on any node, `All` breaks a constraint.
- It mixes up the selectors of two alternatives if the later one is for `All`.
- With `adminAccess` it still counts counters and capacity, and keeps the device from the pod's later claims.
"""

from random import Random

from tests.support import devices as d
from tests.support.builders import manifest, node, pod
from tests.support.device_check import number

NAMESPACE = "devices"
_MODELS = ("a", "b")
_POLICIES = (
    None,
    {"default": "8Gi", "validRange": {"min": "4Gi", "step": "4Gi"}},
    {"default": "8Gi", "validRange": {"min": "8Gi", "step": "8Gi", "max": "16Gi"}},
    {"default": "10Gi", "validValues": ["5Gi", "10Gi", "20Gi"]},
)
# A card of four slices: the first slice and the size of each partition.
_PARTITIONS = ((0, 1), (1, 1), (2, 1), (3, 1), (0, 2), (2, 2), (1, 3), (0, 4))
_PADDED_SIZE = 13


class DeviceCase:
    def __init__(self, seed):
        self._random = Random(seed)
        self.name = f"case{seed}"
        self.driver = f"{self.name}.example.com"
        self.resource = f"{self.driver}/device"
        self.nodes = [f"{self.name}-{index}" for index in range(3)]
        self.has_partitions, self.has_shareable = seed % 3 == 1, seed % 3 == 2
        own = f"device.attributes['{self.driver}']"
        self._class_selector = f"device.driver == '{self.driver}' && has({own}.model)"
        self._selectors = {
            f"{own}.model == 'a'": lambda each: each.attribute("model") == {"string": "a"},
            f"{own}.model in ['b', 'c']": lambda each: each.attribute("model") == {"string": "b"},
            f"has({own}.numa) && {own}.numa == 0": lambda each: each.attribute("numa") == {"int": 0},
            f"{own}.?numa.orValue(1) > 0": lambda each: each.attribute("numa") != {"int": 0},
            f"{own}.firmware.isGreaterThan(semver('1.9.0'))": (
                lambda each: each.attribute("firmware") == {"version": "1.10.0"}
            ),
            f"device.capacity['{self.driver}'].memory.compareTo(quantity('20Gi')) >= 0": (
                lambda each: number(each.spec["capacity"]["memory"]["value"]) >= 20 * 2**30
            ),
        }
        self.meanings = {
            self._class_selector: lambda each: each.driver == self.driver and each.attribute("model"),
            **self._selectors,
        }

    def chance(self, probability):
        return self._random.random() < probability

    def cluster(self):
        pick = self._random.choice
        objects = [d.device_class(self.name, self._class_selector, extendedResourceName=self.resource)]
        for name in self.nodes:
            objects.append(node(name, 0, labels={"case": self.name, "rack": self.name + pick("ab")}))
            if self.has_shareable:
                objects += self._shareable(name)
            else:
                objects += (self._partitioned if self.has_partitions and self.chance(0.8) else self._plain)(
                    name
                )
        if self.chance(0.35):
            objects.append(self._spanning())
        if self.chance(0.2) and not self.has_partitions:
            picked = {"driver": self.driver, **pick(({"pool": self.nodes[0]}, {"device": "d0"}))}
            spec = {"deviceSelector": picked, "taint": self._taint()}
            objects.append(manifest("resource.k8s.io/v1alpha3", "DeviceTaintRule", self.name, spec=spec))
        return objects

    def claims(self, stem, *, judged, extended=False):
        """`judged` says whether they are for kube-scheduler too, and `extended` whether it will add a claim."""
        count = self._random.choice((1, 1, 1, 2))
        return [self._claim(f"{stem}-{i}", judged, i == count - 1 and not extended) for i in range(count)]

    def pod(self, name, claims, extended=0):
        names = [each["metadata"]["name"] for each in claims]
        options = {"schedulerName": "default-scheduler", "nodeSelector": {"case": self.name}}
        made = pod(
            name, 0, namespace=NAMESPACE, resources={self.resource: extended}, **d.naming(*names), **options
        )
        made["spec"]["containers"][0]["image"] = "example.invalid/train"
        return made

    def _device(self, name, memory=None, **fields):
        pick = self._random.choice
        attributes = {"model": pick(_MODELS), "firmware": {"version": pick(("1.2.0", "1.10.0"))}}
        if self.chance(0.85):
            attributes["numa"] = pick((0, 1))
        if self.chance(0.12) and "consumesCounters" not in fields:
            fields["taints"] = [self._taint()]
        if self.chance(0.08):
            fields |= {"bindingConditions": ["Attached"], "bindingFailureConditions": ["Failed"]}
        return d.device(name, attributes, memory or pick(("16Gi", "40Gi")), **fields)

    def _taint(self):
        pick = self._random.choice
        return {"key": pick(("xid", "hot")), "value": pick("12"), "effect": pick(("NoSchedule", "NoExecute"))}

    def _slice(self, pool, devices, part="", **spec):
        reach = {"allNodes": True} if "perDeviceNodeSelection" in spec else {}
        if not self.has_shareable:
            devices = devices + [
                d.device(f"spare{part}-{i}", **reach) for i in range(len(devices), _PADDED_SIZE)
            ]
        return d.resource_slice(pool, devices, name=pool + part, driver=self.driver, **spec)

    def _plain(self, name):
        devices = [self._device(f"d{i}") for i in range(self._random.randint(2, 6))]
        if self.chance(0.7):
            return [self._slice(name, devices)]
        return [
            self._slice(name, [self._device("outdated")], "-old"),
            self._slice(name, devices[:1], "-a", generation=2, slices=2),
            self._slice(name, devices[1:], "-b", generation=2, slices=2),
        ]

    def _partitioned(self, name):
        def counters(first, size):
            return {f"slice-{each}": {"value": "1"} for each in range(first, first + size)}

        cards = [f"card{each}" for each in range(self._random.randint(1, 2))]
        devices = [
            self._device(
                f"{card}-{first}-{size}",
                f"{10 * size}Gi",
                consumesCounters=[
                    {"counterSet": card, "counters": counters(first, size) | {"engines": {"value": "1"}}}
                ],
            )
            for card in cards
            for first, size in self._random.sample(_PARTITIONS, 5)
        ]
        sets = [{"name": card, "counters": counters(0, 4) | {"engines": {"value": "3"}}} for card in cards]
        return [self._slice(name, devices, sharedCounters=sets)]

    def _shareable(self, name):
        devices = [self._device("whole")] if self.chance(0.5) else []
        for index in range(self._random.randint(1, 2)):
            policy = self._random.choice(_POLICIES)
            capacity = {"memory": {"value": "40Gi", **({"requestPolicy": policy} if policy else {})}}
            devices.append(self._device(f"d{index}", allowMultipleAllocations=True, capacity=capacity))
        return [self._slice(name, [each], f"-{each['name']}", slices=len(devices)) for each in devices]

    def _spanning(self):
        rack = {"key": "rack", "operator": "In", "values": [f"{self.name}a"]}
        in_rack = {"nodeSelector": {"nodeSelectorTerms": [{"matchExpressions": [rack]}]}}
        reaches, pool = [in_rack, {"allNodes": True}], f"{self.name}-fabric"
        size = 1 if self.has_shareable else self._random.randint(2, 3)
        if self.chance(0.6):
            devices = [self._device(f"d{i}", bindsToNode=self.chance(0.2)) for i in range(size)]
            return self._slice(pool, devices, **self._random.choice(reaches))
        reaches.append({"nodeName": self.nodes[0]})
        devices = [self._device(f"d{i}", **self._random.choice(reaches)) for i in range(size)]
        return self._slice(pool, devices, perDeviceNodeSelection=True)

    def _claim(self, name, judged, is_last):
        random, requests = self._random, []
        may_administer = (is_last or not judged) and not (self.has_partitions or self.has_shareable)
        for index in range(random.choice((1, random.randint(1, 3 if judged else 2)))):
            if self.chance(0.25):
                either = self._request("x"), self._request("y", may_take_all=not judged)
                requests.append(d.first_available(f"r{index}", *either))
            else:
                requests.append(self._request(f"r{index}"))
                if may_administer and self.chance(0.15):
                    requests[-1]["exactly"]["adminAccess"] = True
        constraints = []
        alternatives = [each for one in requests for each in one.get("firstAvailable") or [one["exactly"]]]
        takes_all = any("allocationMode" in each for each in alternatives)
        if self.chance(0.45) and not (judged and (takes_all or self.has_partitions)):
            names = [each["name"] for each in requests]
            names += [f"{each['name']}/x" for each in requests if "firstAvailable" in each]
            kind = "matchAttribute" if judged or self.chance(0.5) else "distinctAttribute"
            covered = random.sample(names, random.randint(0, min(2, len(names))))
            constraints.append(
                {kind: f"{self.driver}/{random.choice(('numa', 'model'))}", "requests": covered}
            )
        return d.claim(name, *requests, constraints=constraints, namespace=NAMESPACE)

    def _request(self, name, may_take_all=True):
        pick, fields = self._random.choice, {}
        if self.has_shareable and self.chance(0.7):
            fields["capacity"] = {"requests": {"memory": pick(("3Gi", "10Gi", "17Gi", "30Gi"))}}
        if self.chance(0.3):
            equal = {"operator": "Equal", **self._taint()}
            fields["tolerations"] = [
                pick(({"operator": "Exists"}, {"key": "xid", "operator": "Exists"}, equal))
            ]
        selectors = self._random.sample(sorted(self._selectors), pick((0, 0, 1, 1, 2)))
        count = 1 if self.has_shareable else pick((1, 1, 1, 1, 2, 2, 3, "All" if may_take_all else 1))
        return d.exactly(count, *selectors, name=name, of=self.name, **fields)
