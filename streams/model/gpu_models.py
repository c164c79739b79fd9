"""Finds the GPU models that a name in the configuration means."""

import re
from collections.abc import Iterable


def matching_models(name: str, models: Iterable[str]) -> list[str]:
    """Return the model called `name` or, failing that, those that have it as whole words, in any letter case.

    `H100` matches `NVIDIA-H100-80GB-HBM3`. `A10` matches neither `A100` nor `A10G`.
    """
    known = sorted(set(models))
    if name in known:
        return [name]
    wanted = _words(name)
    if wanted.isspace():
        return []
    same = [model for model in known if _words(model) == wanted]
    return same or [model for model in known if wanted in _words(model)]


def _words(name: str) -> str:
    return f" {' '.join(re.findall('[a-z0-9]+', name.lower()))} "
