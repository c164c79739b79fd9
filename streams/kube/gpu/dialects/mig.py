"""NVIDIA's Multi-Instance GPUs. An instance is charged its share of the card's compute slices."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from streams.kube.gpu.labels import GKE_PARTITION, PRODUCT
from streams.kube.gpu.reading import NodeReader

_RESOURCE_PREFIX = "nvidia.com/mig-"
_PROFILE = re.compile(r"(?:([1-8])c\.)?([1-8])g\.([0-9]{1,4})gb")
_USUAL_SLICES = 7
# From "Supported GPUs" in NVIDIA's MIG User Guide, with the export and later variants of those cards.
_SLICES_BY_MODEL = (
    (re.compile(r"(?<![a-z0-9])(a100|a800|h100|h800|h20|g?h200|g?b[123]00)(?![0-9])"), 7),
    (re.compile(r"(?<![a-z0-9])a30(?![0-9])|rtx.?pro.*6000"), 4),
    (re.compile(r"rtx.?pro.*(4500|5000)"), 2),
)
# Profiles, as slices and gigabytes, that identify the size of a card that has no model label.
_SLICES_BY_PROFILE = {(1, 5): 7, (2, 10): 7, (1, 6): 4, (2, 12): 4, (4, 24): 4, (1, 16): 2, (2, 32): 2}
_MEMORY_IN_NAME = re.compile(r"([0-9]{2,3})GB", re.IGNORECASE)


class Profile(NamedTuple):
    slices: int
    gigabytes: int
    card_slices: int

    @property
    def share(self) -> Fraction:
        return min(Fraction(self.slices, self.card_slices), Fraction(1))


class CardModel:
    """How a model of card is divided. `configured` maps a part of a model's name to its slices."""

    def __init__(self, name: str, configured: Mapping[str, int]) -> None:
        self._name = name
        lower = name.lower()
        matches = [configured[part] for part in sorted(configured, key=len)[::-1] if part.lower() in lower]
        matches += [slices for pattern, slices in _SLICES_BY_MODEL if pattern.search(lower)]
        self._slices = matches[0] if matches else 0

    def knows(self, profile: Profile) -> bool:
        """Whether the card's number of slices is more than a guess. Only cards of 7 have a `3g` or a `7g`."""
        return bool(self._slices) or profile[:2] in _SLICES_BY_PROFILE or profile.slices in (3, 7)

    @property
    def unknown_warning(self) -> str:
        model = f"the model {self._name}" if self._name else "a card with no model label"
        return f"the MIG slices of {model} are unknown, so {_USUAL_SLICES} are assumed: set gpus.migSlices"

    def profile(self, text: str) -> Profile | None:
        """Read a profile such as `1g.5gb` or `1g.5gb+me`."""
        match = _PROFILE.match(text)
        if match is None:
            return None
        compute, slices, gigabytes = match.groups()
        card_slices = self._slices or _SLICES_BY_PROFILE.get((int(slices), int(gigabytes)), _USUAL_SLICES)
        return Profile(int(compute or slices), int(gigabytes), card_slices)

    def resource_profile(self, resource: str) -> Profile | None:
        """Read the profile from a resource's name, where the `mixed` strategy puts it."""
        if not resource.startswith(_RESOURCE_PREFIX):
            return None
        return self.profile(resource.removeprefix(_RESOURCE_PREFIX))

    def most_instances(self, profile: Profile) -> int:
        """How many instances of a profile one card holds."""
        most = profile.card_slices // profile.slices
        named = _MEMORY_IN_NAME.search(self._name)
        if named and profile.gigabytes:
            # Profile names round their memory up, by less than a tenth.
            most = min(most, int(named[1]) * 11 // (profile.gigabytes * 10))
        return max(1, most)

    def cards_behind(self, instances: Mapping[Profile, Fraction]) -> int:
        """The fewest cards that hold these instances. Two `3g` fill a card, though they add up to 6/7."""
        needs = [sum((count * profile.share for profile, count in instances.items()), Fraction(0))]
        needs += [count / self.most_instances(profile) for profile, count in instances.items()]
        return math.ceil(max(needs))


UNKNOWN_CARD = CardModel("", {})


def product_profile(node: NodeReader, card: CardModel) -> Profile | None:
    """Read the profile that GPU Feature Discovery puts in the product under the `single` strategy."""
    in_product = node.labels.get(PRODUCT, "").partition("-MIG-")[2]
    if in_product.startswith("INVALID"):
        node.warn(f"{PRODUCT}: the MIG layout does not suit the single strategy")
    return card.profile(in_product)


def single_profile(node: NodeReader, card: CardModel) -> Profile | None:
    """Read the profile that `nvidia.com/gpu` stands for under the `single` strategy and on GKE."""
    return product_profile(node, card) or card.profile(node.labels.get(GKE_PARTITION, ""))
