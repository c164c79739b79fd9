"""Builds the pods that stand for a workload's jobs on one fleet."""

from collections.abc import Iterable
from functools import cache
from math import ceil

import msgspec

from streams.kube.gpu.dialects import kai
from streams.kube.identity import GANG, GANG_SIZE, MIX_MODELS, QUEUE, TOPOLOGY, TOPOLOGY_MODE
from streams.kube.shapes import TIME_LIMIT
from streams.kubetypes.meta import (
    Metadata,
    NodeSelector,
    NodeSelectorTerm,
    OwnerReference,
    Quantities,
    Requirement,
)
from streams.kubetypes.pod import Affinity, Container, NodeAffinity, Pod, PodSpec, Resources
from streams.messages.events import PodRules
from streams.model.gpu_models import matching_models
from streams.settings import Settings
from streams.simulator.fleets import ANY_MODEL_LABEL, GPU, MODEL_LABEL, Fleet
from streams.simulator.workload import Job, Request

_NAMESPACE = "simulated"
NAMESPACE = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": _NAMESPACE, "uid": _NAMESPACE}}
"""That of all the pods. Until it has seen theirs, the engine reads each of their events in full."""
_SHARE_DIGITS = 10**6

decode_rules = msgspec.json.Decoder(PodRules).decode


class PodMaker:
    def __init__(self, fleet: Fleet, settings: Settings) -> None:
        self._user_keys = settings.accounting.user_keys[:1]
        self._models = {node.model for node in fleet.nodes} - {""}
        self._takes_anything = any(node.takes_anything for node in fleet.nodes)
        self._all_recorded = all(node.recorded for node in fleet.nodes)
        self._offered = {name for node in fleet.nodes for name in node.offers}
        self._template = cache(self._build_template)

    def make(self, job: Job, name: str) -> list[Pod]:
        """Build a job's pods. `name` must be unique in the simulation."""
        shared = {QUEUE: job.queue} | dict.fromkeys(self._user_keys if job.user else (), job.user)
        if job.time_limit:
            # A job that is stopped at its limit takes a few seconds more to end.
            shared[TIME_LIMIT] = f"{ceil(max((job.time_limit, *job.durations)) / 1000)}s"
        if len(job.requests) > 1:
            shared |= {GANG: name, GANG_SIZE: str(len(job.requests))}
        # With a controller, an evicted pod's replacement belongs to the same job.
        api_version, kind = ("apps/v1", "ReplicaSet") if job.is_service else ("batch/v1", "Job")
        owner = job.owner or name
        owners = [OwnerReference(api_version, kind, owner, owner, controller=True)]
        pods = []
        for index, request in enumerate(job.requests):
            spec, annotations = self._template(request, job.priority)
            uid = f"{name}-{index}"
            metadata = Metadata(
                uid, _NAMESPACE, uid, annotations=shared | annotations, owner_references=owners
            )
            pods.append(Pod(metadata, spec))
        return pods

    def _build_template(self, request: Request, priority: int) -> tuple[PodSpec, dict[str, str]]:
        amounts, annotations = self._gpus(request)
        if request.cpu_milli:
            amounts["cpu"] = f"{request.cpu_milli}m"
        if request.memory_bytes:
            amounts["memory"] = str(request.memory_bytes)
        rules = decode_rules(request.rules)
        spec = PodSpec(containers=[Container("main", Resources(amounts))], priority=priority)
        spec.tolerations, spec.affinity = rules.tolerations, self._affinity(request.models, rules)
        if not rules.may_preempt:
            spec.preemption_policy = "Never"
        if not rules.preemptable:
            annotations["volcano.sh/preemptable"] = "false"
        if rules.movable is not None:
            annotations["slotstream/movable"] = str(rules.movable).lower()
        if rules.mixes_models:
            annotations[MIX_MODELS] = "true"
        if rules.topology and self._all_recorded:
            annotations[TOPOLOGY] = ",".join(rules.topology)
            annotations[TOPOLOGY_MODE] = "preferred" if rules.topology_preferred else "required"
        return spec, annotations

    def _gpus(self, request: Request) -> tuple[Quantities, dict[str, str]]:
        """Return the resources and the annotations that ask for a pod's GPUs."""
        written = dict(request.resources)
        if written.keys() & self._offered and not written.keys() & {*kai.ANNOTATIONS, "resourceClaims"}:
            return dict(written), {}
        cards = ceil(request.gpus)
        if cards == request.gpus:
            return {GPU: str(cards)} if cards else {}, {}
        # Rounded down, so that seven sevenths fit one card.
        share = max(1, request.gpus * _SHARE_DIGITS // cards) / _SHARE_DIGITS
        return {}, {kai.FRACTION: f"{share:f}"} | ({kai.CARDS: str(cards)} if cards > 1 else {})

    def _affinity(self, models: tuple[str, ...], rules: PodRules) -> Affinity | None:
        """Join a pod's models, selector and affinity into one rule, which a node of no model also meets."""
        always = [Requirement(key, "In", [value]) for key, value in rules.node_selector.items()]
        if models:
            always.append(Requirement(MODEL_LABEL, "In", sorted({*models, *self._meant_by(models)})))
        if not (always or rules.node_affinity):
            return None
        terms = [
            NodeSelectorTerm([*always, *term.match_expressions], term.match_fields)
            for term in (
                rules.node_affinity.node_selector_terms if rules.node_affinity else [NodeSelectorTerm()]
            )
        ]
        if self._takes_anything:
            terms.append(NodeSelectorTerm([Requirement(ANY_MODEL_LABEL, "Exists")]))
        return Affinity(NodeAffinity(NodeSelector(terms)))

    def _meant_by(self, names: Iterable[str]) -> Iterable[str]:
        """The fleet's models for these names, whichever of the two is spelt out in full."""
        for name in names:
            yield from matching_models(name, self._models) or (
                model for model in self._models if matching_models(model, [name])
            )
