"""Leader election by a Lease, so that only one connector per cluster sends frames and writes."""

import asyncio
import logging
import math
import re
import socket
import time
import uuid
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from streams.connector.client.rest import ApiError, KubeClient, api_path
from streams.connector.client.retries import is_outage, is_transient, retrying, warn
from streams.errors import SlotstreamError, UnreachableError
from streams.settings.kubernetes import KubernetesSettings

log = logging.getLogger(__name__)
_API = "coordination.k8s.io/v1"
_TERM = "slotstream/term"
_BINDS = "slotstream/binds-for"
_TRAIL = "slotstream/trail"


class LeaseLostError(SlotstreamError):
    """Another connector has taken over."""


def lease_name(cluster: str, settings: KubernetesSettings) -> str:
    return settings.lease_name or re.sub("[^a-z0-9]+", "-", f"slotstream-{cluster}".lower()).strip("-")


class LeaderElector:
    """Acquires and renews the Lease. Expiry is timed on the local monotonic clock, so clock skew is harmless."""

    def __init__(
        self, client: KubeClient, cluster: str, settings: KubernetesSettings, binds_for: Collection[str] = ()
    ) -> None:
        """`binds_for` are the scheduler names whose pods the holder will bind."""
        self._client = client
        self._binds_for = set(binds_for)
        self._namespace = settings.lease_namespace
        self._name = lease_name(cluster, settings)
        self._duration = math.ceil(settings.lease_duration.seconds)
        self._identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:12]}"
        self._valid_until = float("-inf")
        self._renewed = asyncio.Event()
        self._last_seen: tuple[str, float] = ("", 0)
        self.term = 0
        """The highest term that the Lease has recorded."""
        self.trail = ""
        """A text that is stored with each renewal, and that the next holder starts with."""
        self.write_seconds = self._duration // 3
        """The time limit of a write. One that begins while the Lease is valid then ends before any take-over."""

    def __str__(self) -> str:
        return f"the Lease {self._namespace}/{self._name}"

    @property
    def standing_by(self) -> bool:
        return bool(self._last_seen[0])

    async def acquire(self) -> None:
        try:
            while not await retrying(is_outage)(self._try_to_acquire):
                await asyncio.sleep(min(1, self._duration / 5))
        except ApiError as error:
            remedy = "use credentials that may get, create and update it, or set kubernetes.leaseNamespace"
            raise SlotstreamError(f"cannot take {self}: {error}; {remedy}") from None
        log.info("holding %s", self)
        if self._binds_for and (rival := await retrying(is_outage)(self._find_rival)):
            await self.release()
            raise SlotstreamError(
                f"the holder of the Lease {self._namespace}/{rival} already binds these pods under another"
                " --cluster: use its name to stand by, or choose other scheduling.schedulerNames"
            )

    async def record(self, term: int) -> None:
        """Store the term before it is used, so that a successor's is higher."""
        self.term = term
        await retrying(_worth_repeating)(self._renew)

    async def keep_renewing(self) -> None:
        """Renew the Lease until another holds it. An outage only suspends writes: nobody can take over during one."""
        while True:
            await asyncio.sleep(self._duration / 5)
            try:
                await self._renew()
            except (ApiError, UnreachableError) as error:
                warn(f"cannot renew {self}: {error}")

    async def wait_until_valid(self) -> None:
        """Wait until it is safe to begin a write."""
        while time.monotonic() > self._valid_until:
            self._renewed.clear()
            await self._renewed.wait()

    async def release(self) -> None:
        """Give up the Lease, so that a successor need not wait for it to expire."""
        self._valid_until = float("-inf")
        with suppress(SlotstreamError):
            lease = await self._read()
            if lease["spec"].get("holderIdentity") == self._identity:
                lease["spec"]["holderIdentity"] = ""
                await self._write(lease)

    async def _try_to_acquire(self) -> bool:
        lease = await self._read()
        spec, metadata = lease["spec"], lease["metadata"]
        holder = spec.get("holderIdentity")
        if holder and holder != self._identity:
            if self._last_seen[0] != metadata["resourceVersion"]:
                if not self.standing_by:
                    log.info("standing by: %s holds %s", holder, self)
                self._last_seen = (metadata["resourceVersion"], time.monotonic())
            if time.monotonic() - self._last_seen[1] < spec.get("leaseDurationSeconds", self._duration):
                return False
        recorded = metadata.get("annotations", {}).get(_TERM, "")
        self.term = int(recorded) if recorded.isdecimal() else 0
        self.trail = metadata.get("annotations", {}).get(_TRAIL, "")
        spec |= {"acquireTime": _micro_time(), "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        try:
            await self._hold(lease)
        except ApiError as error:
            if error.status != 409:
                raise
            return False
        return True

    async def _find_rival(self) -> str | None:
        """Return the name of another live Lease whose holder binds the same pods. This check relies on clocks."""
        try:
            leases = (await self._client.request("GET", api_path(_API, "leases", self._namespace)))["items"]
        except ApiError as error:
            if is_transient(error):
                raise
            warn(f"cannot check that no other slotstream binds these pods: {error}")
            return None
        for lease in leases or ():
            spec, name = lease["spec"], lease["metadata"]["name"]
            claimed = lease["metadata"].get("annotations", {}).get(_BINDS, "").split(",")
            if name != self._name and spec.get("holderIdentity") and self._binds_for.intersection(claimed):
                age = datetime.now(UTC) - datetime.fromisoformat(spec["renewTime"])
                if age < timedelta(seconds=spec["leaseDurationSeconds"]):
                    return str(name)
        return None

    async def _renew(self) -> None:
        lease = await self._read()
        if (holder := lease["spec"].get("holderIdentity")) != self._identity:
            self._valid_until = float("-inf")
            fate = f"was taken over by {holder}" if holder else "was released or deleted by another"
            raise LeaseLostError(f"{self} {fate}; start again to stand by")
        await self._hold(lease)

    async def _hold(self, lease: dict[str, Any]) -> None:
        began = time.monotonic()
        notes = {_TERM: str(self.term), _BINDS: ",".join(sorted(self._binds_for)), _TRAIL: self.trail}
        lease["metadata"].setdefault("annotations", {}).update(notes)
        lease["spec"] |= {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": self._duration,
            "renewTime": _micro_time(),
        }
        await self._write(lease)
        self._valid_until = began + self._duration - self.write_seconds
        self._renewed.set()

    async def _read(self) -> Any:
        try:
            path = api_path(_API, "leases", self._namespace, self._name)
            return await self._client.request("GET", path, timeout=self._duration / 2)
        except ApiError as error:
            if error.status != 404:
                raise
            return {"metadata": {"name": self._name}, "spec": {}}

    async def _write(self, lease: dict[str, Any]) -> None:
        method, name = ("PUT", self._name) if "resourceVersion" in lease["metadata"] else ("POST", "")
        path = api_path(_API, "leases", self._namespace, name)
        await self._client.request(method, path, lease, timeout=self._duration / 2)


def _worth_repeating(error: BaseException) -> bool:
    return is_transient(error) or (isinstance(error, ApiError) and error.status == 409)


def _micro_time() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
