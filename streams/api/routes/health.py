"""Probes and Prometheus metrics."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from aiohttp import web
from prometheus_client import REGISTRY, CollectorRegistry
from prometheus_client.exposition import choose_encoder

from streams.api.routing import Route


@dataclass(frozen=True, slots=True)
class Health:
    """What the probes and `/metrics` report. The callables run on the event loop, so they must not block."""

    faults: Callable[[], Sequence[str]] = tuple
    """What only a restart can cure. Any fails `/healthz`, and `/readyz` with it."""
    waiting_for: Callable[[], Sequence[str]] = tuple
    """What the process cannot work without. Any fails `/readyz`."""
    metrics: CollectorRegistry = REGISTRY
    warnings: Callable[[], Sequence[str]] = tuple
    """What the process goes on without. `/readyz` names it, and does not fail."""


def health_routes(health: Health) -> list[Route]:
    async def alive(request: web.Request) -> web.Response:
        return _probe_response(health.faults())

    async def ready(request: web.Request) -> web.Response:
        return _probe_response([*health.faults(), *health.waiting_for()], health.warnings())

    async def metrics(request: web.Request) -> web.Response:
        encode, media = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(health.metrics), headers={"Content-Type": media})

    return [
        Route("GET", "/healthz", "Liveness: 503 with the faults", alive, media="text/plain", access="anyone"),
        Route("GET", "/readyz", "Readiness: 503 with the causes", ready, media="text/plain", access="anyone"),
        Route("GET", "/metrics", "Prometheus metrics", metrics, media="text/plain"),
    ]


def _probe_response(problems: Sequence[str], warnings: Sequence[str] = ()) -> web.Response:
    lines = [*(problems or ["ok"]), *(f"warning: {each}" for each in warnings)]
    return web.Response(text="\n".join(lines) + "\n", status=503 if problems else 200)
