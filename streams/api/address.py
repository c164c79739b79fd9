"""Where the server listens."""

import errno
import re
import socket

from streams.access.credentials import TOKEN_VARIABLE
from streams.access.loopback import is_loopback
from streams.errors import InvalidInputError

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8470

_ADDRESS = re.compile(r"(?:(?:\[(?P<six>[0-9A-Fa-f:.]+)\]|(?P<host>[A-Za-z0-9.-]*)):)?(?P<port>[0-9]{1,5})")


def parse_address(text: str) -> tuple[str, int]:
    """Split `HOST:PORT`. `PORT` alone means loopback, and `:PORT` every interface."""
    found = _ADDRESS.fullmatch(text)
    if not found or int(found["port"]) > 65535:
        raise InvalidInputError(f"cannot listen on {text[:80]!r}: give HOST:PORT, such as 127.0.0.1:8470")
    host = found["six"] or found["host"]
    return DEFAULT_HOST if host is None else host or "0.0.0.0", int(found["port"])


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
