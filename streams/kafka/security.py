"""TLS and SASL, in the forms that aiokafka and Faust take."""

import asyncio
import os
import pkgutil
import ssl
from collections.abc import Callable
from typing import Any

from aiokafka.abc import AbstractTokenProvider

from streams.errors import InvalidInputError
from streams.settings.kafka import KafkaSasl, KafkaSettings, KafkaTls
from streams.settings.password_file import read_password

PASSWORD_VARIABLE = "SLOTSTREAM_KAFKA_PASSWORD"


class _TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, fetch: Callable[[], str]) -> None:
        self._fetch = fetch

    async def token(self) -> str:
        return await asyncio.to_thread(self._fetch)


def security_options(settings: KafkaSettings) -> dict[str, Any]:
    """Return the TLS and SASL keyword arguments of an aiokafka client."""
    transport = "SSL" if settings.tls else "PLAINTEXT"
    options: dict[str, Any] = {
        "security_protocol": f"SASL_{transport}" if settings.sasl else transport,
        "ssl_context": _ssl_context(settings.tls) if settings.tls else None,
    }
    if sasl := settings.sasl:
        options["sasl_mechanism"] = sasl.mechanism
        if sasl.mechanism == "OAUTHBEARER":
            options["sasl_oauth_token_provider"] = _TokenProvider(_token_source(sasl))
        elif not sasl.username:
            raise InvalidInputError(f"kafka.sasl.username is needed with {sasl.mechanism}")
        else:
            options |= {"sasl_plain_username": sasl.username, "sasl_plain_password": _secret(sasl)}
    return options


def _ssl_context(tls: KafkaTls) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=tls.ca_file)
        if tls.cert_file:
            context.load_cert_chain(tls.cert_file, tls.key_file, password="")
    except OSError as error:
        files = ", ".join(filter(None, (tls.ca_file, tls.cert_file, tls.key_file)))
        raise InvalidInputError(f"kafka.tls: cannot load {files}: {error.strerror}") from None
    return context


def _token_source(sasl: KafkaSasl) -> Callable[[], str]:
    if sasl.token_provider is None:
        _secret(sasl)
        return lambda: _secret(sasl)  # Read each time, because tokens rotate.
    try:
        fetch: Callable[[], str] = pkgutil.resolve_name(sasl.token_provider)
    except (ImportError, AttributeError, ValueError) as error:
        raise InvalidInputError(f"kafka.sasl.tokenProvider: {error}") from None
    return fetch


def _secret(sasl: KafkaSasl) -> str:
    if sasl.password_file is None:
        if secret := os.environ.get(PASSWORD_VARIABLE):
            return secret
        raise InvalidInputError(f"kafka.sasl needs {PASSWORD_VARIABLE} or kafka.sasl.passwordFile")
    return read_password(sasl.password_file, "kafka.sasl.passwordFile")
