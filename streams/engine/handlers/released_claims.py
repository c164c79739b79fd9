"""Remembers what a claim held for a pod whose own events are yet to come."""

import msgspec

from streams.engine.context import Context
from streams.engine.handlers.pods import PodHandler
from streams.engine.store import StoredObject, read_memo
from streams.kubetypes.devices import ResourceClaim

_RELEASED = "ReleasedClaim"

_decode_claim = msgspec.json.Decoder(ResourceClaim).decode


class _Release(msgspec.Struct):
    claim: str
    pod: str
    """Its UID."""
    seen: int


class ReleasedClaims:
    """After an outage claims are caught up before pods, so a pod that ran meanwhile finds its claim freed.

    The claim's earlier state stays in the store, under a kind of its own, until the pod watch has passed the release.
    """

    def __init__(self, context: Context, pods: PodHandler) -> None:
        self._context = context
        self._pods = pods
        self.rows = context.store.by_kind[_RELEASED]
        for stored in self.rows.values():
            context.gpus.claims.note_released(_decode_claim(stored.manifest), read_memo(stored, _Release).pod)

    def claim_changed(self, before: ResourceClaim, after: ResourceClaim | None) -> None:
        context, name = self._context, before.metadata.name
        staying = {each.uid for each in after.status.reserved_for} if after else set()
        for uid in (each.uid for each in before.status.reserved_for if each.resource == "pods"):
            if uid not in staying and not self._pods.is_billed(uid):
                context.gpus.claims.note_released(before, uid)
                manifest, memo = msgspec.json.encode(before), _Release(name, uid, context.cluster.now)
                context.store.put(StoredObject(_RELEASED, f"{uid}/{name}", manifest, context.stamp, memo))

    def forget_before(self, healthy: int) -> None:
        for stored in [each for each in self.rows.values() if each.memo.seen < healthy]:
            self._context.gpus.claims.forget_released(stored.memo.claim, stored.memo.pod)
            self._context.store.delete(stored, self._context.stamp)
