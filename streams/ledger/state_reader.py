"""Decodes stored allocations so that equal strings and collections are shared, to save memory."""

from typing import Any

import msgspec

from streams.ledger.allocations import AllocationState, containers_without_ids

_decode = msgspec.json.Decoder(AllocationState).decode
_encode = msgspec.json.Encoder().encode
_SHARED_TEXTS = (
    *("cluster", "namespace", "user", "queue", "job", "job_uid", "workload", "workload_kind"),
    *("node", "pool", "model", "instance_type", "capacity_type", "zone"),
)


class AllocationStateReader:
    def __init__(self) -> None:
        self._texts: dict[str, str] = {}
        self._collections: dict[bytes, tuple[Any, ...]] = {}

    def read(self, stored: msgspec.Raw, uid: str) -> AllocationState:
        state = _decode(stored)
        record, shared = state.allocation, self._texts.setdefault
        record.uid = uid
        for name in _SHARED_TEXTS:
            text = getattr(record, name)
            setattr(record, name, shared(text, text))
        collections = (record.labels, record.gpu_request, record.gpu_details)
        record.labels, record.gpu_request, record.gpu_details = self._collections.setdefault(
            _encode(collections), collections
        )
        if not any(record.containers.values()):
            record.containers = containers_without_ids(tuple(record.containers))
        return state
