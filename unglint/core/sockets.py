"""Binding a TCP port, with one explanation of a failure."""

import os
import socket
from ipaddress import IPv4Address, IPv6Address

from unglint.core.errors import Fault


def create_listening_socket(host: IPv4Address | IPv6Address, port: int, section: str) -> socket.socket:
    """Return a TCP socket that listens on `host` and `port`. Port 0 selects a free one.

    Args:
        host: An address of this machine.
        port: The TCP port.
        section: The table of the station file that holds both values, such as "plc".

    Raises:
        Fault: The port is in use or privileged, or `host` is not an address of this machine.
    """
    family = socket.AF_INET6 if host.version == 6 else socket.AF_INET
    try:
        listening_socket = socket.create_server((str(host), port), family=family)
    except OSError as error:
        reason = os.strerror(error.errno or 0).lower()
        raise Fault(
            f"[{section}] cannot listen on {host}:{port}: {reason}. Set {section}.host to an address of this machine "
            f"and {section}.port to a free port; ports below 1024 need a privilege."
        ) from error
    # Accepted connections inherit it. asyncio sets it only on sockets that were created with an explicit protocol.
    listening_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening_socket
