"""The sd_notify protocol."""

import contextlib
import os
import socket


def notify_systemd(message: str) -> None:
    """Send a state message, such as "READY=1", to the service manager. Outside systemd it does nothing."""
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    if address.startswith("@"):  # an abstract socket
        address = "\0" + address[1:]
    # If the message is lost, systemd's timeouts apply; the station must not stop for it.
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as connection,
        contextlib.suppress(OSError),
    ):
        connection.sendto(message.encode(errors="replace"), address)
