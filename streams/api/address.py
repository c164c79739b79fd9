"""Where the server listens, and the token that guards it."""

import errno
import ipaddress
import json
import os
import re
import socket
from pathlib import Path

from streams.errors import InvalidInputError
from streams.settings.http import HttpSettings

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8470
TOKEN_VARIABLE = "SLOTSTREAM_HTTP_TOKEN"

_ADDRESS = re.compile(r"(?:(?:\[(?P<six>[0-9A-Fa-f:.]+)\]|(?P<host>[A-Za-z0-9.-]*)):)?(?P<port>[0-9]{1,5})")
_TOKEN = re.compile(r"[!-~]{1,4096}")


def parse_address(text: str) -> tuple[str, int]:
    """Split `HOST:PORT`. `PORT` alone means loopback, and `:PORT` every interface."""
    found = _ADDRESS.fullmatch(text)
    if not found or int(found["port"]) > 65535:
        raise InvalidInputError(f"cannot listen on {text[:80]!r}: give HOST:PORT, such as 127.0.0.1:8470")
    host = found["six"] or found["host"]
    return DEFAULT_HOST if host is None else host or "0.0.0.0", int(found["port"])


def is_loopback(host: str) -> bool:
    """Whether the host is `localhost` or a loopback address.

    DNS is not asked, because whoever controls a name chooses its address.
    """
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def read_token(settings: HttpSettings) -> str | None:
    """Read the bearer token from the environment, else from `http.tokenFile`. None if there is none."""
    token, source = os.environ.get(TOKEN_VARIABLE) or None, TOKEN_VARIABLE
    if token is None and settings.token_file is not None:
        source = f"the token file {settings.token_file}"
        try:
            content = Path(settings.token_file).read_bytes()
            token = content.decode(json.detect_encoding(content), "replace")
        except OSError as error:
            raise InvalidInputError(f"cannot read {source}: {error.strerror}") from None
    if token is not None and not _TOKEN.fullmatch(token := token.strip()):
        raise InvalidInputError(f"{source} must hold one word of 1 to 4,096 ASCII characters")
    return token


def open_socket(listen: str | None, token: str | None) -> socket.socket:
    """Open the listening socket. Any address but loopback needs a token.

    Without an address it takes the default port, or a free one if that is in use.
    """
    host, port = (DEFAULT_HOST, DEFAULT_PORT) if listen is None else parse_address(listen)
    if token is None and not is_loopback(host):
        raise InvalidInputError(
            f"listening on {host} needs a bearer token: set {TOKEN_VARIABLE} or http.tokenFile"
        )
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if listen is None and error.errno == errno.EADDRINUSE:
            return socket.create_server((host, 0))
        raise InvalidInputError(f"cannot listen on {listen}: {error.strerror}; change --listen") from None


def url_of(host: str, port: int) -> str:
    """The URL at which a program on this machine reaches a server listening on that address."""
    host = {"0.0.0.0": DEFAULT_HOST, "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
