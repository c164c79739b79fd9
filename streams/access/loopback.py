"""Tells this machine from others."""

import ipaddress


def is_loopback(host: str) -> bool:
    """Whether the host is `localhost` or a loopback address.

    DNS is not asked, because whoever controls a name chooses its address.
    """
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
