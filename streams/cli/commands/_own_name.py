"""Finds out who runs the command."""

import asyncio
from contextlib import suppress

from streams.cli.commands.job._spec import login_name
from streams.connector import KubeClient
from streams.connector.client.permissions import caller_name
from streams.errors import InvalidInputError, SlotstreamError


def own_name(kubeconfig: str | None, context: str | None) -> str:
    """Return the name that `job apply` would bill a job to."""

    async def ask() -> str:
        async with KubeClient(kubeconfig, context) as client:
            return await caller_name(client)

    name = ""
    with suppress(*() if kubeconfig or context else (SlotstreamError,)):
        name = asyncio.run(ask())
    if not (name := name or login_name()):
        raise InvalidInputError("your name is not known: give it with --user")
    return name
