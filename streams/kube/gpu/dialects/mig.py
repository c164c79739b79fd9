"""NVIDIA's Multi-Instance GPUs. An instance is charged its share of the card's compute slices."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from streams.kube.gpu.reading import NodeReader

_RESOURCE_PREFIX = "nvidia.com/mig-"
_PROFILE = re.compile(r"(?:([1-8])c\.)?([1-8])g\.([0-9]{1,4})gb")
_USUAL_SLICES = 7
_SLICES_BY_MODEL = (
    (re.compile(r"(?<![a-z0-9])a30(?![0-9])", re.IGNORECASE), 4),
    (re.compile(r"rtx.pro.6000", re.IGNORECASE), 4),
)
# No other card has these profiles, so they identify an A30 that has no model label.
_A30_PROFILES = {(1, 6), (2, 12), (4, 24)}
_MEMORY_IN_NAME = re.compile(r"([0-9]{2,3})GB", re.IGNORECASE)


class Profile(NamedTuple):
    slices: int
    gigabytes: int
    card_slices: int

    @property
    def share(self) -> Fraction:
        return min(Fraction(self.slices, self.card_slices), Fraction(1))


def read_profile(text: str, model: str) -> Profile | None:
    """A profile such as `1g.5gb` or `1g.5gb+me`, on a card of this model."""
    match = _PROFILE.match(text)
    if match is None:
        return None
    compute, slices, gigabytes = match.groups()
    by_profile = 4 if (int(slices), int(gigabytes)) in _A30_PROFILES else _USUAL_SLICES
    card_slices = next((count for name, count in _SLICES_BY_MODEL if name.search(model)), by_profile)
    return Profile(int(compute or slices), int(gigabytes), card_slices)


def resource_profile(resource: str, model: str) -> Profile | None:
    """Read the profile from a resource's name, where the `mixed` strategy puts it."""
    if not resource.startswith(_RESOURCE_PREFIX):
        return None
    return read_profile(resource.removeprefix(_RESOURCE_PREFIX), model)


def single_profile(node: NodeReader, model: str) -> Profile | None:
    """Read the profile that `nvidia.com/gpu` stands for under the `single` strategy and on GKE."""
    in_product = node.labels.get("nvidia.com/gpu.product", "").partition("-MIG-")[2]
    if in_product.startswith("INVALID"):
        node.warn("nvidia.com/gpu.product: the MIG layout does not suit the single strategy")
    return read_profile(in_product or node.labels.get("cloud.google.com/gke-gpu-partition-size", ""), model)


def cards_behind(instances: Mapping[Profile, Fraction], model: str) -> int:
    """The fewest cards that hold these instances. Two `3g` fill a card, though they add up to 6/7."""
    named = _MEMORY_IN_NAME.search(model)
    card_gigabytes = int(named[1]) if named else 0
    needs = [sum((count * profile.share for profile, count in instances.items()), Fraction(0))]
    for profile, count in instances.items():
        most = profile.card_slices // profile.slices
        if card_gigabytes and profile.gigabytes:
            # Profile names round their memory up, by less than a tenth.
            most = min(most, card_gigabytes * 11 // (profile.gigabytes * 10))
        needs.append(count / max(1, most))
    return math.ceil(max(needs))
