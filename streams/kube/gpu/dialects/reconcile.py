"""Decides how many NVIDIA cards a node has, and what a unit of each resource is worth.

The capacity is a fact, since the kubelet hands those units out. Every label is a claim about what lies behind
them. The reading that fits most claims is taken, and each claim that it contradicts becomes a warning.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from streams.kube.gpu.dialects import mig
from streams.kube.gpu.dialects.whole import NVIDIA_GPU
from streams.kube.gpu.labels import COUNT, SHARED_SUFFIX, Sharing, other_counts, read_sharing
from streams.kube.gpu.reading import NodeReader

_SHARED_GPU = NVIDIA_GPU + SHARED_SUFFIX


class Piece(NamedTuple):
    """A resource in whole units, `replicas` of which make one device: a card or a MIG instance."""

    resource: str
    capacity: int
    allocatable: int
    replicas: Fraction
    profile: mig.Profile | None = None
    sharing: Sharing | None = None

    @property
    def devices(self) -> Fraction:
        return self.capacity / self.replicas

    @property
    def gpus(self) -> Fraction:
        return (self.profile.share if self.profile else 1) / self.replicas


class Reconciliation:
    def __init__(self, node: NodeReader, card: mig.CardModel, units_per_card: Mapping[str, int]) -> None:
        self._node = node
        self._card = card
        self._units_per_card = units_per_card
        self._single = mig.single_profile(node, card)
        self._counts = other_counts(node)
        if count := node.number(COUNT):
            # Under the single strategy, the label counts instances.
            labelled = mig.product_profile(node, card)
            cards = card.cards_behind({labelled: Fraction(count)}) if labelled else count
            self._counts = {COUNT: cards, **self._counts}
        self._cards = Counter(self._counts.values()).most_common(1)[0][0] if self._counts else 0

    def read(self, resources: Sequence[str]) -> tuple[list[Piece], Fraction]:
        """Return those of the advertised resources that the node really has, and its number of cards."""
        live, leftovers = list(resources), self._suspects(resources)
        pieces = self._pieces(live)
        while leftovers and len(live) > 1 and 0 < self._cards < self._fewest_cards(pieces):
            live.remove(leftovers.pop(0))
            pieces = self._pieces(live)
        for resource in resources:
            if resource not in live:
                self._node.warn(
                    f"{resource} is not counted: it does not fit on {self._cards} cards,"
                    " so it is taken to be left from an earlier layout"
                )
        total = self._fewest_cards(pieces)
        # Cards may be partly laid out, but none is without an instance.
        if any(piece.profile for piece in pieces) and total < self._cards <= sum(p.devices for p in pieces):
            total = Fraction(self._cards)
        self._warn(pieces, total)
        return pieces, total

    def _suspects(self, resources: Sequence[str]) -> list[str]:
        """The resources that may be left from an earlier layout, the likeliest first."""
        node = self._node
        instances = [each for each in resources if self._card.resource_profile(each)]
        unlabelled = [each for each in instances if not self._labelled_devices(each)]
        serving = any(map(node.allocatable, resources))
        suspects = [each for each in resources if serving and not node.allocatable(each)]
        if COUNT in self._counts:
            suspects += unlabelled
        shared = read_sharing(node, _SHARED_GPU).shared
        suspects += [NVIDIA_GPU, _SHARED_GPU] if shared else [_SHARED_GPU, NVIDIA_GPU]
        return [each for each in dict.fromkeys(suspects) if each in resources]

    def _labelled_devices(self, resource: str) -> int:
        return self._node.number(f"{resource.removesuffix(SHARED_SUFFIX)}.count")

    def _pieces(self, live: Sequence[str]) -> list[Piece]:
        pieces: list[Piece] = []
        # What may be shared comes last, since it has the cards that the rest leaves.
        for resource in sorted(live, key=lambda name: (name == _SHARED_GPU, name == NVIDIA_GPU)):
            pieces.append(self._piece(resource, live, pieces))
        return sorted(pieces, key=lambda piece: live.index(piece.resource))

    def _piece(self, resource: str, live: Sequence[str], others: Sequence[Piece]) -> Piece:
        node, capacity, alone = self._node, self._node.capacity(resource), len(live) == 1
        profile = self._card.resource_profile(resource) or self._single_profile(capacity)
        if resource + SHARED_SUFFIX in live:
            return Piece(resource, capacity, node.allocatable(resource), Fraction(1), profile)
        sharing = read_sharing(node, resource)
        must_share = sharing.shared or resource.endswith(SHARED_SUFFIX)
        labelled = sharing.replicas if sharing.shared else 0
        claimed = labelled or self._units_per_card.get(resource, 1)
        # Each vote is for a number of devices. Of equal votes the first wins: cards change less than sharing.
        votes: list[int] = []
        if profile:
            votes += [self._labelled_devices(resource)]
            most = self._cards * self._card.most_instances(profile)
            votes += [most] if alone and capacity > most * claimed else []
        elif alone:
            votes += self._counts.values()
        if (claimed > 1 or (sharing.replicas and not must_share)) and capacity % claimed == 0:
            votes.append(capacity // claimed)
        if not (profile or alone) and must_share:
            votes.append(int(self._cards - self._fewest_cards(others)))
        possible = [devices for devices in votes if 0 < devices <= capacity]
        even = [devices for devices in possible if capacity % devices == 0]
        # Where only some cards are shared, no unit's card is known, so each is worth the average.
        chosen = Counter(even or (possible if must_share else ())).most_common(1)
        replicas = Fraction(capacity, chosen[0][0]) if chosen else Fraction(claimed)
        return Piece(resource, capacity, node.allocatable(resource), replicas, profile, sharing)

    def _single_profile(self, capacity: int) -> mig.Profile | None:
        """The profile of `nvidia.com/gpu`, unless the capacity fits the cards and not the labelled instances."""
        instances = self._node.number(COUNT)
        if instances and self._cards and capacity % instances and capacity % self._cards == 0:
            return None
        return self._single

    def _fewest_cards(self, pieces: Sequence[Piece]) -> Fraction:
        instances: dict[mig.Profile, Fraction] = {}
        for piece in pieces:
            if piece.profile:
                instances[piece.profile] = instances.get(piece.profile, 0) + piece.devices
        whole = sum((piece.devices for piece in pieces if not piece.profile), Fraction(0))
        return whole + self._card.cards_behind(instances)

    def _warn(self, pieces: Sequence[Piece], total: Fraction) -> None:
        node = self._node
        for source, cards in self._counts.items():
            if cards != total:
                node.warn(f"{source} gives {cards} cards, and the node is read as {float(total):g}")
        for piece in pieces:
            if disagreement := self._disagreement(piece):
                node.warn(f"a unit of {piece.resource} is read as {piece.gpus} of a card, but {disagreement}")
            if piece.profile and not self._card.knows(piece.profile):
                node.warn(self._card.unknown_warning)

    def _disagreement(self, piece: Piece) -> str:
        sharing, resource = piece.sharing, piece.resource
        if self._single and not piece.profile:
            return "the labels name a MIG profile"
        if piece.profile and (devices := self._labelled_devices(resource)) and devices != piece.devices:
            return f"{resource.removesuffix(SHARED_SUFFIX)}.count is {devices}"
        if sharing is None:
            return ""
        if sharing.replicas not in (0, piece.replicas):
            return f"{sharing.source} is {sharing.replicas}"
        shared = sharing.shared or resource.endswith(SHARED_SUFFIX)
        if shared and piece.replicas == 1:
            return f"it is shared, and no {sharing.source} label says how often"
        if not shared and piece.replicas not in (1, self._units_per_card.get(resource)):
            return "no label says that it is shared"
        return ""
