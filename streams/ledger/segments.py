"""Cuts a pod's segments again when more is known of what it held, and when."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from streams.messages.records import Allocation
from streams.model.gpus import Span


def recut(segments: Sequence[Allocation], spans: Sequence[Span], fixed_until: int) -> list[Allocation]:
    """Return the segments with the spans' amounts and models, split wherever those change.

    Segments are never joined, because a stored row cannot be withdrawn. Amounts before `fixed_until` stay.
    """
    parts = [part for each in segments for part in _parts(each, spans, each.start < fixed_until)]
    first = segments[0].segment
    return [part if part.segment == n else replace(part, segment=n) for n, part in enumerate(parts, first)]


def _parts(segment: Allocation, spans: Sequence[Span], fixed: bool) -> Iterator[Allocation]:
    at_start = next((span for span in reversed(spans) if span.since <= segment.start), None)
    part = _under(segment, at_start, fixed) if at_start else segment
    for span in spans:
        if span.since <= segment.start or (segment.end is not None and span.since >= segment.end):
            continue
        following = _under(segment, span, fixed)
        if _billed(following) != _billed(part):
            yield replace(part, end=span.since, outcome="resized", estimated=False)
            part = replace(following, start=span.since)
    yield part


def _under(segment: Allocation, span: Span, fixed: bool) -> Allocation:
    use = span.use
    if span.model and span.model != segment.model:
        segment = replace(segment, model=span.model)
    if use is None or fixed or use.ratio == (segment.gpu_numerator, segment.gpu_denominator):
        return segment
    return replace(
        segment, gpu_numerator=use.ratio[0], gpu_denominator=use.ratio[1], gpu_details=dict(use.details)
    )


def _billed(segment: Allocation) -> tuple[int, int, str]:
    return segment.gpu_numerator, segment.gpu_denominator, segment.model
