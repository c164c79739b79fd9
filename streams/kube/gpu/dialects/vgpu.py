"""HAMi and Volcano's vGPU. Both inflate the node's resources and list the real cards in an annotation."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction

import msgspec

from streams.errors import InvalidInputError
from streams.kube.gpu.details import MIB, Card, NodeDetails, UseDetails
from streams.kube.gpu.dialects import portions
from streams.kube.gpu.dialects.portions import Taken
from streams.kube.gpu.dialects.whole import NVIDIA_GPU
from streams.kube.gpu.labels import CLOUD_COUNTS, COUNT, other_counts, read_sharing
from streams.kube.gpu.reading import (
    DEVICES_ANNOTATION,
    MAX_CARDS,
    NodeReader,
    container_amount,
    read_indexes,
    read_json,
    whole_number,
)
from streams.kubetypes.pod import Container, Pod
from streams.model.gpus import GpuRequest, GpuUse, NodeGpus, Portion, Rate

_DEFAULT_SPLIT = 10
_COUNT_NAME = re.compile(r".+/.*gpus?", re.IGNORECASE)
_USUAL_RENAME = "nvidia.com/vgpu"
_WHOLE = Fraction(1)


class _Registered(msgspec.Struct):
    """A card in the node's register annotation. HAMi leaves out zero and false values."""

    id: str
    index: int = 0
    devmem: int = 0
    devcore: int = 0
    type: str = ""
    health: bool = False
    count: int = 0


@dataclass(frozen=True, slots=True)
class VirtualGpus:
    dialect: str
    count: str
    memory: str
    percentage: str
    cores: str
    register_annotation: str
    register_fields: tuple[str, ...]
    """The leading fields of a card in the register annotation's text form."""
    record_annotation: str
    extra_resources: tuple[str, ...] = ()
    """Further resources that pods name and nodes do not advertise."""

    renamable: bool = False
    """Whether the plugin may have been installed with another name for `count`."""

    def read_node(self, node: NodeReader, model: str) -> NodeGpus | None:
        register = node.labels.get(self.register_annotation)
        # The annotation outlives its plugin, and `nvidia.com/gpu` alone is no sign of HAMi.
        if register is None and self.count == NVIDIA_GPU:
            return None
        if node.capacity(self.count):
            return self._read_node(node, model, register)
        for name in node.resources if self.renamable and register else ():
            if _COUNT_NAME.fullmatch(name) and node.capacity(name):
                return replace(self, count=name)._read_node(node, model, register)
        return None

    def _read_node(self, node: NodeReader, model: str, register: str | None) -> NodeGpus | None:
        try:
            cards = self._read_register(register or "")
        except InvalidInputError as error:
            node.warn(f"{self.register_annotation}: {error}; the cards are told from labels and capacity")
            count = node.number(COUNT, *CLOUD_COUNTS) or -(-node.capacity(self.count) // _DEFAULT_SPLIT)
            guess = _Registered("", devmem=node.number("nvidia.com/gpu.memory"), health=True)
            cards = [guess] * min(count, MAX_CARDS)
        capacity, registered = node.capacity(self.count), sum(card.count for card in cards)
        if registered and registered != capacity:
            node.warn(
                f"{self.register_annotation} gives {registered} of {self.count}, and there are {capacity}"
            )
            sharing = read_sharing(node, self.count)
            if sharing.shared and sharing.replicas * node.number(COUNT) == capacity:
                return None  # NVIDIA's own plugin has taken over.
        for source, claimed in {COUNT: node.number(COUNT), **other_counts(node)}.items():
            if claimed and claimed != len(cards):
                node.warn(f"{source} gives {claimed} cards, and the node is read as {len(cards)}")
        serving = node.allocatable(self.count) > 0
        shown = [Card(c.id, c.health and serving, c.devmem * MIB, c.devcore or 100) for c in cards]
        unhealthy = frozenset(index for index, card in enumerate(shown) if not card.healthy)
        return NodeGpus(
            self.dialect,
            model or cards[0].type.replace("NVIDIA-", "", 1).replace(" ", "-"),
            Fraction(len(cards)),
            Fraction(len(unhealthy)),
            len(cards),
            unhealthy,
            bindable=False,
            details=NodeDetails(self.dialect, self.count, {}, shown, warnings=node.warnings).as_json(),
            unbindable_reason=f"{self.dialect} nodes start only pods that their own scheduler placed",
            rates=(Rate(NVIDIA_GPU),),
            card_resource=NVIDIA_GPU,
            card_memory=tuple(Fraction(card.devmem) for card in cards) if cards[0].devmem else (),
            card_uuids=tuple(card.id for card in cards),
            card_limits=tuple(card.count for card in cards),
        )

    def _read_register(self, text: str) -> list[_Registered]:
        if text.lstrip().startswith("["):
            cards = sorted(read_json(text, list[_Registered]), key=lambda card: card.index)
        else:
            cards = [self._read_card(entry) for entry in text.split(":") if entry.strip()]
        if not 0 < len(cards) <= MAX_CARDS or len({card.id for card in cards}) < len(cards):
            raise InvalidInputError(f"it must list from 1 to {MAX_CARDS} distinct cards")
        if not all(0 < card.devmem < 2**40 and 0 <= card.devcore < 2**20 for card in cards):
            raise InvalidInputError("a card's memory or cores are out of range")
        return cards

    def _read_card(self, entry: str) -> _Registered:
        fields = dict(zip(self.register_fields, entry.strip().split(","), strict=False))
        if len(fields) < len(self.register_fields):
            raise InvalidInputError(f"{entry[:60]!r} is not {','.join(self.register_fields)}")
        memory, cores = whole_number(fields["devmem"]), whole_number(fields.get("devcore", "100"))
        healthy, count = fields["health"] == "true", whole_number(fields["count"])
        return _Registered(fields["id"], 0, memory, cores, fields["type"], healthy, count)

    def read_request(self, pod: Pod, requests: Mapping[str, int]) -> GpuRequest | None:
        if self.renamable and self.count not in requests:
            marked = self.record_annotation in pod.metadata.annotations or any(
                name in requests for name in (self.memory, self.percentage, self.cores)
            )
            for name in requests:
                if name == _USUAL_RENAME or (marked and _COUNT_NAME.fullmatch(name)):
                    return replace(self, count=name)._read_request(pod, requests)
        return self._read_request(pod, requests)

    def _read_request(self, pod: Pod, requests: Mapping[str, int]) -> GpuRequest | None:
        sizes = (self.memory, self.percentage, self.cores)
        named = {name: requests[name] // 1000 for name in (self.count, *sizes) if requests.get(name, 0) > 0}
        if not named.keys() - {NVIDIA_GPU}:
            return None
        sidecars = [each for each in pod.spec.init_containers if each.restart_policy == "Always"]
        asked = self._portions([*pod.spec.containers, *sidecars])
        asked = asked or self._portions(pod.spec.init_containers)[:1]
        too_many = sum(portion.cards for portion in asked) > MAX_CARDS
        if too_many:
            asked = (Portion(MAX_CARDS, share=_WHOLE),)
        return GpuRequest(
            self.dialect,
            tuple((name, str(amount)) for name, amount in named.items()),
            portions.nominal(asked),
            frozenset((*sizes, *self.extra_resources)),
            bindable=False,
            problem=f"{self.count}: no node has more than {MAX_CARDS} cards" if too_many else "",
            portions=asked,
        )

    def _portions(self, containers: list[Container]) -> tuple[Portion, ...]:
        asked = []
        for container in containers:
            names = (self.count, self.memory, self.percentage, self.cores)
            cards, memory, percent, cores = (container_amount(container, name) for name in names)
            if cores >= 100:
                # All of the cores give the container the card to itself.
                asked.append(Portion(cards or 1, share=_WHOLE, cores=100))
            elif cards or memory or percent or cores:
                asked.append(Portion(cards or 1, memory, Fraction(min(percent or 100, 100), 100), cores))
        return tuple(asked)

    def use(self, pod: Pod, request: GpuRequest, node: NodeGpus | None) -> GpuUse:
        details = UseDetails(self.dialect)
        annotations = pod.metadata.annotations
        card_bytes = [memory * MIB for memory in node.card_memory] if node else []
        ours = node is not None and node.dialect == self.dialect
        if node and ours and annotations.get(self.record_annotation):
            try:
                located = self._read_record(annotations[self.record_annotation], node)
                # Annotations can be edited, so they say where the memory is but never lessen it.
                least = sum(each.cards * _least_share(each, node) for each in request.portions)
                if sum(each.share for each in located.values()) < least:
                    raise InvalidInputError("it records less than the pod asked for")
                return portions.use(located, [], details, card_bytes)
            except InvalidInputError as error:
                details.warnings.append(f"{self.record_annotation}: {error}")
        taken = portions.size(request.portions, portions.smallest_card(node))
        if taken is None:
            return portions.unsized(details)
        indexes = read_indexes(annotations, DEVICES_ANNOTATION, node.cards, details.warnings) if node else []
        capped = [Taken(min(each.share, _WHOLE), each.cores) for each in taken]
        return portions.use(*portions.locate(capped, indexes), details, card_bytes, provisional=True)

    def _read_record(self, text: str, node: NodeGpus) -> dict[int, Taken]:
        """Parse a pod's record, which has `uuid,type,memory,cores` for each card of each container."""
        located: dict[int, Taken] = {}
        for entry in filter(str.strip, text.replace(";", ":").split(":")):
            fields = entry.strip().split(",")
            if len(fields) < 4:
                raise InvalidInputError(f"{entry[:60]!r} is not uuid,type,memory,cores")
            # A MIG instance is its card's UUID with a position in brackets.
            uuid, memory, cores = fields[0].partition("[")[0], *map(whole_number, fields[2:4])
            if not uuid and not memory:
                continue  # A container without a GPU.
            if not uuid or uuid not in node.card_uuids:
                raise InvalidInputError(f"the node has no card {uuid[:60]!r}")
            if not memory:
                raise InvalidInputError(f"no memory is recorded on {uuid[:60]!r}")
            index = node.card_uuids.index(uuid)
            share = _WHOLE if cores >= 100 else memory / node.card_memory[index]
            before = located.get(index, Taken(Fraction(0)))
            located[index] = Taken(before.share + share, before.cores + cores)
        if not located:
            raise InvalidInputError("it names no card")
        return located


def _least_share(asked: Portion, node: NodeGpus) -> Fraction:
    """Return the smallest share of each card that an honest record can show for this request.

    The plugin rounds a percentage down to a mebibyte, and chooses the size itself if none is given.
    """
    if asked.memory:
        return asked.memory / max(node.card_memory)
    if asked.share == 1 and asked.cores < 100:
        return Fraction(0)
    return asked.share - 1 / min(node.card_memory)


HAMI = VirtualGpus(
    "hami",
    count=NVIDIA_GPU,
    memory="nvidia.com/gpumem",
    percentage="nvidia.com/gpumem-percentage",
    cores="nvidia.com/gpucores",
    register_annotation="hami.io/node-nvidia-register",
    register_fields=("id", "count", "devmem", "devcore", "type", "numa", "health"),
    record_annotation="hami.io/vgpu-devices-allocated",
    extra_resources=("nvidia.com/priority",),
    renamable=True,
)
VOLCANO = VirtualGpus(
    "volcano-vgpu",
    count="volcano.sh/vgpu-number",
    memory="volcano.sh/vgpu-memory",
    percentage="volcano.sh/vgpu-memory-percentage",
    cores="volcano.sh/vgpu-cores",
    register_annotation="volcano.sh/node-vgpu-register",
    register_fields=("id", "count", "devmem", "type", "health"),
    record_annotation="volcano.sh/vgpu-ids-new",
)
