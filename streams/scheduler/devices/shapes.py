"""Gives each waiting pod a shape that includes its claims, so that it is counted and compared like any other."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple
from weakref import WeakValueDictionary

from msgspec.json import encode

from streams.errors import InvalidInputError
from streams.kube.gpu.dialects.dra_slices import DIALECT
from streams.kube.selectors import matches_node_affinity
from streams.kubetypes.devices import ResourceClaim
from streams.model import ClusterInfo, Shape, TaskInfo
from streams.model.devices import AllocatedClaim, Alternative, ParsedClaim, PodClaims
from streams.scheduler.devices.catalog import CLAIM, DeviceCatalog
from streams.scheduler.devices.pools import PoolKey
from streams.scheduler.devices.requests import NotReadyError, extended_claim, parse_claim
from streams.scheduler.devices.search import MOST_DEVICES
from streams.scheduler.devices.selectors import SelectorError, selector

MOST_HOLDERS = 256
_KEPT = 2048

ClaimKey = tuple[str, str]


class _Survey(NamedTuple):
    """What the cluster's devices that suit a request have in common."""

    fewest_gpus: Fraction | None
    """Of one device. None if no device suits."""
    any_gpu: bool
    counts_on_node: bool
    errors: dict[PoolKey, str]


def claim_names(task: TaskInfo) -> dict[str, bool]:
    """Return a pod's claims, each with whether it was made for the pod. One yet to be made has no name."""
    entries, names = task.shape.spec.resource_claims, {}
    made: dict[str, str] = {}
    if any(not each.resource_claim_name for each in entries):
        statuses = task.pod.get("status", {}).get("resourceClaimStatuses", ())
        made = {each.get("name", ""): each.get("resourceClaimName", "") for each in statuses}
    for each in entries:
        if each.resource_claim_name:
            names[each.resource_claim_name] = False
        elif made.get(each.name) != "":
            names[made.get(each.name, "")] = True
    return names


class ClaimShapes:
    def __init__(self, cluster: ClusterInfo, catalog: DeviceCatalog) -> None:
        self._cluster = cluster
        self._catalog = catalog
        self._parsed: dict[bytes, ParsedClaim] = {}
        self._surveys: dict[bytes, _Survey] = {}
        self._shapes: dict[tuple[Shape, bytes], Shape] = {}
        self._in_use: WeakValueDictionary[tuple[Shape, bytes], Shape] = WeakValueDictionary()
        """So that pods keep their shape through a change that does not concern them."""

    def catalog_changed(self) -> None:
        self._parsed, self._surveys, self._shapes = {}, {}, {}

    def claim(self, namespace: str, name: str) -> ResourceClaim | None:
        found = self._cluster.objects[CLAIM].get((namespace, name))
        return found if isinstance(found, ResourceClaim) else None

    def shape_of(self, task: TaskInfo, users: dict[str, int]) -> Shape:
        """`users` has, for each of its claims, the number of pods that wait for it or were placed with it."""
        base = task.shape.base or task.shape
        if max(len(self._shapes), len(self._parsed)) > _KEPT:
            self.catalog_changed()
        try:
            claims, allocated = self._read_claims(task, users)
            key = encode(([(t.key, uid, n) for t, uid, n in claims], [(g.uid, g.results) for g in allocated]))
            if (base, key) not in self._shapes:
                self._shapes[base, key] = self._with_claims(base, claims, allocated, key)
            return self._shapes[base, key]
        except NotReadyError as error:
            return self._derive(base, PodClaims(missing=str(error)), encode(str(error)))
        except (InvalidInputError, SelectorError) as error:
            return self._derive(base, PodClaims(), encode(str(error)), problem=str(error))

    def _read_claims(
        self, task: TaskInfo, users: dict[str, int]
    ) -> tuple[list[tuple[ParsedClaim, str, int]], list[AllocatedClaim]]:
        claims, allocated = [], []
        for name, is_made in claim_names(task).items():
            claim = self._usable_claim(task, name, is_made)
            uid, allocation = claim.metadata.uid, claim.status.allocation
            if allocation:
                allocated.append(
                    AllocatedClaim(name, uid, allocation.devices.results, allocation.node_selector, True)
                )
                continue
            key = encode(claim.spec)
            try:
                parsed = self._parsed.get(key) or self._parsed.setdefault(
                    key, parse_claim(claim.spec, self._catalog)
                )
            except InvalidInputError as error:
                raise InvalidInputError(f"the ResourceClaim {name} cannot be allocated: {error}") from None
            claims.append((parsed, uid if users[name] > 1 else "", users[name]))
        return claims, allocated

    def _usable_claim(self, task: TaskInfo, name: str, is_made: bool) -> ResourceClaim:
        if not name:
            raise NotReadyError("its ResourceClaim has yet to be made from the template")
        claim = self.claim(task.namespace, name)
        if claim is None:
            raise NotReadyError(f"the ResourceClaim {name} does not exist")
        if claim.metadata.deletion_timestamp:
            raise NotReadyError(f"the ResourceClaim {name} is being deleted")
        if is_made and not any(
            each.controller and each.uid == task.uid for each in claim.metadata.owner_references
        ):
            raise NotReadyError(f"the ResourceClaim {name} was not made for this pod")
        if sum(each.uid != task.uid for each in claim.status.reserved_for) >= MOST_HOLDERS:
            raise NotReadyError(f"the ResourceClaim {name} is reserved for {MOST_HOLDERS} others")
        return claim

    def _with_claims(
        self,
        base: Shape,
        claims: Sequence[tuple[ParsedClaim, str, int]],
        allocated: Sequence[AllocatedClaim],
        key: bytes,
    ) -> Shape:
        extended = extended_claim(base.spec, self._catalog)
        if not (extended or base.spec.resource_claims):
            return base
        every = [parsed for parsed, _, _ in claims] + ([extended] if extended else [])
        if sum(len(parsed.requests) for parsed in every) > MOST_DEVICES:
            raise InvalidInputError(f"its claims have more than {MOST_DEVICES} requests")
        surveys = [self._survey(each) for parsed in every for ways in parsed.requests for each in ways]
        for parsed, _, _ in claims:
            self._raise_errors(base, parsed)
        gpus = sum(
            (sum(map(self._fewest, parsed.requests), Fraction(0)) / n for parsed, _, n in claims), Fraction(0)
        )
        units, for_units = dict(base.gpu.units), dict[str, Fraction]()
        for request, ways in zip(extended.extended, extended.requests, strict=False) if extended else ():
            if request.resource in units:
                for_units[request.resource] = for_units.get(request.resource, 0) + self._fewest(ways)
            else:
                gpus += self._fewest(ways)
        pod_claims = PodClaims(
            tuple((parsed, uid) for parsed, uid, _ in claims),
            tuple(allocated),
            extended,
            gpus,
            sum(for_units.values(), Fraction(0)) if units and len(for_units) == len(units) else None,
            all(each.counts_on_node for each in surveys),
        )
        any_gpu = any(each.any_gpu for each in surveys)
        amounts = (str(gpus), str(pod_claims.gpus_for_units), pod_claims.counts_on_node, any_gpu)
        return self._derive(
            base, pod_claims, key + encode((extended and extended.key, amounts)), any_gpu=any_gpu
        )

    def _derive(
        self, base: Shape, pod_claims: PodClaims, key: bytes, *, any_gpu: bool = False, problem: str = ""
    ) -> Shape:
        places = encode([allocation.node_selector for allocation in pod_claims.allocated])
        shape = self._in_use.get((base, key + places))
        if shape is None:
            own = "" if base.gpu.dialect == DIALECT else base.gpu.dialect
            parsed = (
                [parsed.key for parsed, _ in pod_claims.claims],
                pod_claims.extended and pod_claims.extended.key,
            )
            shape = self._in_use[base, key + places] = replace(
                base,
                gpu=replace(
                    base.gpu, dialect=own or DIALECT * any_gpu, nominal=base.gpu.nominal + pod_claims.gpus
                ),
                node_rules=base.node_rules + encode(parsed) + places,
                # The names of a pod's own claims are left out, so that pods with like claims share a fit.
                fit_key=encode(
                    (base.request.amounts(), [each for each in base.gpu.raw if each[0] != "resourceClaims"])
                )
                + base.node_rules
                + key
                + places,
                problem=base.problem or problem,
                devices=pod_claims,
                base=base,
            )
        return shape

    def _fewest(self, ways: Sequence[Alternative]) -> Fraction:
        amounts = ((self._survey(each).fewest_gpus, each.count or 1) for each in ways)
        return min((gpus * count for gpus, count in amounts if gpus is not None), default=Fraction(0))

    def _raise_errors(self, base: Shape, parsed: ParsedClaim) -> None:
        """Raise the failure of a selector on any device of a node that the pod selects."""
        nodes = self._cluster.nodes
        for wanted in (each for ways in parsed.requests for each in ways):
            for expression in wanted.selectors:
                selector(expression)
            for pool, message in self._survey(wanted).errors.items():
                reached = (nodes[name] for name in self._catalog.nodes_of(pool) if name in nodes)
                if any(matches_node_affinity(base.spec, node.name, node.labels) for node in reached):
                    raise SelectorError(message)

    def _survey(self, wanted: Alternative) -> _Survey:
        if wanted.match_key not in self._surveys:
            matches, errors = [], {}
            for key, pool in sorted(self._catalog.pools.items()):
                try:
                    matches += pool.matches(wanted)
                except SelectorError as error:
                    errors[key] = str(error)
            cards = [
                each for each in matches if each.device.gpu and not (wanted.admin_access or each.tainted)
            ]
            self._surveys[wanted.match_key] = _Survey(
                min({each.gpus for each in matches}, default=None),
                bool(cards),
                all(each.device.node_name and not each.device.spec.taints for each in cards),
                errors,
            )
        return self._surveys[wanted.match_key]
