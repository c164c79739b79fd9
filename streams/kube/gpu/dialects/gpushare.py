"""Cards shared by memory: Alibaba's gpushare, and Volcano's older sharing mode."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

from streams.errors import InvalidInputError
from streams.kube.gpu.details import GIB, MIB, Card, NodeDetails, UseDetails
from streams.kube.gpu.dialects import portions
from streams.kube.gpu.dialects.portions import Taken
from streams.kube.gpu.dialects.whole import NVIDIA_GPU
from streams.kube.gpu.labels import CLOUD_COUNTS, COUNT
from streams.kube.gpu.reading import (
    DEVICES_ANNOTATION,
    MAX_CARDS,
    NodeReader,
    card_index,
    container_amount,
    read_indexes,
    read_json,
)
from streams.kubetypes.pod import Pod
from streams.model.gpus import GpuRequest, GpuUse, NodeGpus, Portion, Rate

# The plugin counts in GiB or in MiB. A card size of at least this must be MiB, and a smaller one GiB.
_FEWEST_MIB = 1024


@dataclass(frozen=True, slots=True)
class MemorySharing:
    dialect: str
    memory: str
    count: str
    index_annotation: str
    cores: str = ""
    memory_annotation: str = ""
    cores_annotation: str = ""
    bindable: bool = False
    has_whole_card_mode: bool = False

    def read_node(self, node: NodeReader, model: str) -> NodeGpus | None:
        capacity = node.capacity(self.memory)
        if not capacity:
            return self._read_whole_cards(node, model)
        count = node.capacity(self.count) or node.number(*CLOUD_COUNTS, COUNT)
        if not 0 < count <= MAX_CARDS:
            node.warn(f"{self.count} must be from 1 to {MAX_CARDS} to tell the cards of {self.memory} apart")
            details = NodeDetails(self.dialect, self.memory, warnings=node.warnings)
            return NodeGpus(self.dialect, model, details=details.as_json())
        memory = Fraction(capacity, count)
        unhealthy = count * (capacity - node.allocatable(self.memory)) // capacity
        card = Card("", unhealthy < count, round(_in_bytes(memory)), node.capacity(self.cores) // count)
        reason = self._unbindable_reason(node, unhealthy)
        return NodeGpus(
            self.dialect,
            model,
            Fraction(count),
            Fraction(unhealthy),
            count,
            frozenset(range(count)) if unhealthy == count else frozenset(),
            bindable=not reason,
            details=NodeDetails(
                self.dialect, self.memory, {}, [card] * count, warnings=node.warnings
            ).as_json(),
            unbindable_reason=reason,
            rates=(Rate(NVIDIA_GPU),),
            card_resource=NVIDIA_GPU,
            card_memory=(memory,) * count,
        )

    def _read_whole_cards(self, node: NodeReader, model: str) -> NodeGpus | None:
        """Read a node whose plugin hands out cards by number, and advertises no memory."""
        count, healthy = node.capacity(self.count), node.allocatable(self.count)
        if not (self.has_whole_card_mode and 0 < count <= MAX_CARDS):
            return None
        cards = [Card(healthy=index < healthy) for index in range(count)]
        return NodeGpus(
            self.dialect,
            model,
            Fraction(count),
            Fraction(count - healthy),
            count,
            bindable=False,
            details=NodeDetails(self.dialect, self.count, {}, cards, warnings=node.warnings).as_json(),
            unbindable_reason=self._unbindable_reason(node, 0),
            rates=(Rate(NVIDIA_GPU),),
            card_resource=NVIDIA_GPU,
        )

    def _unbindable_reason(self, node: NodeReader, unhealthy: int) -> str:
        if not self.bindable:
            return f"{self.dialect} nodes start only pods that their own scheduler placed"
        if unhealthy:
            return "a shared card is unhealthy, and the node does not say which"
        if node.allocatable(NVIDIA_GPU):
            return f"two device plugins hand out the same cards, as {self.memory} and as {NVIDIA_GPU}"
        return ""

    def read_request(self, pod: Pod, requests: Mapping[str, int]) -> GpuRequest | None:
        memory, cores, cards = (max(0, requests.get(name, 0)) // 1000 for name in self._resources)
        if memory:
            asked = Portion(memory=memory, cores=cores)
        elif cards:
            asked = Portion(min(cards, MAX_CARDS), share=Fraction(1))
        else:
            return None
        typical = portions.TYPICAL_CARD_MIB if memory >= _FEWEST_MIB else portions.TYPICAL_CARD_MIB // 1024
        # The plugin finds its pod by the sum over the main containers, and knows nothing of cores.
        found = memory == sum(container_amount(each, self.memory) for each in pod.spec.containers)
        # Another scheduler's annotation, as in a copied manifest, would override the card in our binding.
        recorded = self.memory_annotation in pod.metadata.annotations
        return GpuRequest(
            self.dialect,
            tuple(
                (name, str(n)) for name, n in zip(self._resources, (memory, cores, cards), strict=True) if n
            ),
            portions.nominal([asked], typical),
            bindable=self.bindable and bool(memory) and found and not (cores or recorded),
            portions=(asked,),
        )

    @property
    def _resources(self) -> tuple[str, str, str]:
        return self.memory, self.cores, self.count

    def use(self, pod: Pod, request: GpuRequest, node: NodeGpus | None) -> GpuUse:
        details = UseDetails(self.dialect)
        memory = portions.smallest_card(node) if node and node.dialect == self.dialect else None
        taken = portions.size(request.portions, memory)
        if taken is None:
            return portions.unsized(details)
        if node is None or node.dialect != self.dialect or not node.cards:
            return portions.use({}, taken, details, provisional=True)
        annotations = pod.metadata.annotations
        if memory is None:
            indexes = read_indexes(annotations, self.index_annotation, node.cards, details.warnings)
            return portions.use(*portions.locate(taken, indexes), details)
        held = _by_card(annotations, self.memory_annotation, node.cards, details.warnings)
        cores = _by_card(annotations, self.cores_annotation, node.cards, details.warnings)
        if held:
            located = {index: Taken(amount / memory, cores[index]) for index, amount in held.items()}
            # Annotations can be edited, so they say where the memory is but never lessen it.
            recorded = sum(min(each.share, Fraction(1)) for each in located.values())
            rest = sum(each.share for each in taken) - recorded
            elsewhere = [Taken(Fraction(rest))] if rest > 0 else []
        else:
            key = self.index_annotation if self.index_annotation in annotations else DEVICES_ANNOTATION
            indexes = [0] if node.cards == 1 else read_indexes(annotations, key, node.cards, details.warnings)
            located, elsewhere = portions.locate(taken, indexes)
        return portions.use(located, elsewhere, details, [_in_bytes(memory)] * node.cards)


ALIBABA = MemorySharing(
    "gpushare",
    memory="aliyun.com/gpu-mem",
    count="aliyun.com/gpu-count",
    index_annotation="ALIYUN_COM_GPU_MEM_IDX",
    cores="aliyun.com/gpu-core.percentage",
    memory_annotation="scheduler.framework.gpushare.allocation",
    cores_annotation="gpushare.alibabacloud.com/core-percentage",
    bindable=True,
)
VOLCANO = MemorySharing(
    "volcano-gpushare",
    memory="volcano.sh/gpu-memory",
    count="volcano.sh/gpu-number",
    index_annotation="volcano.sh/gpu-index",
    has_whole_card_mode=True,
)


def binding_annotations(request: GpuRequest, node: NodeGpus, index: int, now: int) -> dict[str, str]:
    """Return the annotations that Alibaba's plugin needs. Without them it starts the pod with no GPU."""
    return {
        ALIBABA.index_annotation: str(index),
        "ALIYUN_COM_GPU_MEM_ASSIGNED": "false",
        "ALIYUN_COM_GPU_MEM_ASSUME_TIME": str(now * 1_000_000),
        "ALIYUN_COM_GPU_MEM_POD": str(request.portions[0].memory),
        "ALIYUN_COM_GPU_MEM_DEV": str(int(node.card_memory[index])),
    }


def _in_bytes(card_memory: Fraction) -> Fraction:
    return card_memory * (MIB if card_memory >= _FEWEST_MIB else GIB)


def _by_card(annotations: Mapping[str, str], key: str, cards: int, warnings: list[str]) -> Counter[int]:
    """Sums an annotation of the form {container: {card: amount}} over the containers."""
    amounts: Counter[int] = Counter()
    if not key or not annotations.get(key):
        return amounts
    try:
        containers = read_json(annotations[key], dict[str, dict[str, int]]).values()
        for index, amount in (item for container in containers for item in container.items()):
            if not 0 <= amount < 2**40:
                raise InvalidInputError(f"the amount for card {index[:40]} is out of range")
            amounts[card_index(index, cards)] += amount
    except InvalidInputError as error:
        warnings.append(f"{key}: {error}")
        return Counter()
    return +amounts
