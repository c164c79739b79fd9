"""Judges DRA allocations by Kubernetes' rules. It reads plain manifests and shares no code with the product.

It has no CEL: the caller gives each expression's meaning as a function of a `Device`.
"""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

_UNITS = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}


class Device(NamedTuple):
    driver: str
    pool: str
    spec: dict
    slice: dict

    @property
    def id(self):
        return self.driver, self.pool, self.spec["name"]

    @property
    def shareable(self):
        return self.spec.get("allowMultipleAllocations", False)

    def attribute(self, name):
        """As `{type: value}`, or None."""
        attributes = self.spec.get("attributes", {})
        return attributes.get(name) or attributes.get(name.removeprefix(f"{self.driver}/"))

    def reaches(self, node):
        place = self.spec if self.slice.get("perDeviceNodeSelection") else self.slice
        if "nodeSelector" in place:
            return selects_node(place["nodeSelector"], node)
        return place.get("allNodes") or place["nodeName"] == node["metadata"]["name"]


def number(quantity):
    digits, unit = re.fullmatch(r"(\d+)(\D*)", quantity).groups()
    return int(digits) * _UNITS[unit]


def selects_node(selector, node):
    (term,) = selector["nodeSelectorTerms"]
    values = {**node["metadata"]["labels"], "metadata.name": node["metadata"]["name"]}
    requirements = term.get("matchExpressions", []) + term.get("matchFields", [])
    assert all(each["operator"] == "In" for each in requirements)
    return all(values.get(each["key"]) in each["values"] for each in requirements)


class DeviceCheck:
    """`add` raises AssertionError for an allocation that breaks a rule, given those added before it."""

    def __init__(self, objects, meanings):
        self._meanings = meanings
        kinds = defaultdict(list)
        for each in objects:
            kinds[each["kind"]].append(each)
        self._nodes = {each["metadata"]["name"]: each for each in kinds["Node"]}
        self._classes = {each["metadata"]["name"]: each["spec"] for each in kinds["DeviceClass"]}
        self._rules = [each["spec"] for each in kinds["DeviceTaintRule"]]
        self._devices, self._left = {}, Counter()
        self._whole, self._shares = set(), defaultdict(set)
        pools = defaultdict(list)
        for spec in (each["spec"] for each in kinds["ResourceSlice"]):
            pools[spec["driver"], spec["pool"]["name"]].append(spec)
        for pool, specs in pools.items():
            newest = max(spec["pool"]["generation"] for spec in specs)
            for spec in (spec for spec in specs if spec["pool"]["generation"] == newest):
                self._read_slice(pool, spec)

    def _read_slice(self, pool, spec):
        for counters in spec.get("sharedCounters", []):
            for name, counter in counters["counters"].items():
                self._left[*pool, "counter", counters["name"], name] = number(counter["value"])
        for device in (Device(*pool, each, spec) for each in spec["devices"]):
            self._devices[device.id] = device
            for name, capacity in device.spec.get("capacity", {}).items():
                self._left[*device.id, name] = number(capacity["value"])

    def add(self, claim_spec, allocation, node_name):
        wanted, results = claim_spec["devices"], allocation["devices"]["results"]
        node, served = self._nodes[node_name], defaultdict(list)
        for result in results:
            served[result["request"]].append(self._device_of(result))
        ways = {}
        for request in wanted["requests"]:
            own = {f"{request['name']}/{each['name']}": each for each in request.get("firstAvailable", [])}
            own = own or {request["name"]: request["exactly"]}
            assert len(own.keys() & served.keys()) == 1, f"{request['name']} is not served in exactly one way"
            ways |= own
        for name, devices in served.items():
            self._check_request(ways[name], devices, node)
        for constraint in wanted.get("constraints", []):
            _check_constraint(constraint, served)
        exclusive = [each.id for devices in served.values() for each in devices if not each.shareable]
        assert len(set(exclusive)) == len(exclusive), "the claim has a device twice"
        self._check_reach(allocation.get("nodeSelector"), list(map(self._device_of, results)), node)
        for result in results:
            self._take(self._device_of(result), ways[result["request"]], result)

    def _device_of(self, result):
        key = result["driver"], result["pool"], result["device"]
        assert key in self._devices, f"{key} does not exist"
        return self._devices[key]

    def _check_request(self, request, devices, node):
        ids = {each.id for each in devices}
        assert len(ids) == len(devices), "a request has a device twice"
        assert all(self._suits(request, each) for each in devices), "a device does not suit its request"
        if request.get("allocationMode") == "All":
            reached = (each for each in self._devices.values() if each.reaches(node))
            assert ids == {each.id for each in reached if self._suits(request, each)}, "some are left out"
        else:
            assert len(devices) == request.get("count", 1), "the count is wrong"
        for taint in (taint for each in devices for taint in self._taints(each)):
            assert any(_tolerates(each, taint) for each in request.get("tolerations", [])), "it is tainted"

    def _suits(self, request, device):
        selectors = self._classes[request["deviceClassName"]].get("selectors", []) + request.get(
            "selectors", []
        )
        return all(self._meanings[each["cel"]["expression"]](device) for each in selectors) and (
            _consumption(request, device) is not None
        )

    def _taints(self, device):
        own = dict(zip(("driver", "pool", "device"), device.id, strict=True))
        ruled = [rule["taint"] for rule in self._rules if rule["deviceSelector"].items() <= own.items()]
        return device.spec.get("taints", []) + ruled

    def _check_reach(self, selector, devices, node):
        assert all(each.reaches(node) for each in devices), "a device is out of the node's reach"
        assert not selector or selects_node(selector, node), "the allocation excludes its own node"
        pinned = any(each.spec.get("bindsToNode") for each in devices)
        for other in self._nodes.values():
            usable = other is node or (not pinned and all(each.reaches(other) for each in devices))
            assert usable == (not selector or selects_node(selector, other)), "the node selector is wrong"

    def _take(self, device, request, result):
        for field, source in (
            ("adminAccess", request),
            ("tolerations", request),
            ("bindingConditions", device.spec),
        ):
            assert (result.get(field) or None) == (source.get(field) or None), f"{field} is not copied"
        if request.get("adminAccess"):
            return
        assert device.id not in self._whole, f"{device.id} is given away twice"
        used = Counter()
        if not self._shares[device.id]:
            for use in device.spec.get("consumesCounters", []):
                for name, counter in use["counters"].items():
                    used[*device.id[:2], "counter", use["counterSet"], name] = number(counter["value"])
        if device.shareable:
            consumed = {name: number(each) for name, each in result.get("consumedCapacity", {}).items()}
            assert consumed == _consumption(request, device), "the consumed capacity is wrong"
            assert result["shareID"] not in self._shares[device.id], "a share is given away twice"
            self._shares[device.id].add(result["shareID"])
            used.update({(*device.id, name): amount for name, amount in consumed.items()})
        else:
            self._whole.add(device.id)
        self._left.subtract(used)
        assert all(self._left[key] >= 0 for key in used), f"{device.id} exceeds a counter or a capacity"


def _check_constraint(constraint, served):
    names = constraint.get("requests")
    values = [
        device.attribute(constraint.get("matchAttribute") or constraint["distinctAttribute"])
        for name, devices in served.items()
        if not names or name in names or name.split("/")[0] in names
        for device in devices
    ]
    assert None not in values, "a device lacks a constraint's attribute"
    different = len(set(map(str, values)))
    assert different <= 1 if "matchAttribute" in constraint else different == len(values), (
        "a constraint fails"
    )


def _tolerates(toleration, taint):
    return (
        toleration.get("key") in (None, taint["key"])
        and toleration.get("effect") in (None, taint["effect"])
        and (toleration.get("operator") == "Exists" or toleration.get("value") == taint.get("value"))
    )


def _consumption(request, device):
    """What the request would consume of each capacity, or None if the device cannot give it."""
    asked, capacities = request.get("capacity", {}).get("requests", {}), device.spec.get("capacity", {})
    if asked.keys() - capacities.keys():
        return None
    amounts = {}
    for name, capacity in capacities.items():
        policy, most = capacity.get("requestPolicy", {}), number(capacity["value"])
        least = number(asked.get(name) or policy.get("default") or capacity["value"])
        if name in asked and "validValues" in policy:
            allowed = map(number, policy["validValues"])
        elif name in asked and (valid := policy.get("validRange")):
            last = number(valid["max"]) if "max" in valid else most
            allowed = range(number(valid["min"]), last + 1, number(valid["step"]))
        else:
            allowed = [least]
        amounts[name] = next((each for each in allowed if least <= each <= most), None)
    return None if None in amounts.values() else amounts
