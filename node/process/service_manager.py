"""Tells systemd when the process is ready and when it stops, as sd_notify(3) does."""

import logging
import os
import socket

log = logging.getLogger(__name__)

READY = "READY=1"
STOPPING = "STOPPING=1"


def is_under_systemd(supervised: str) -> bool:
    return supervised in ("systemd", "auto") and bool(os.environ.get("NOTIFY_SOCKET"))


def notify(supervised: str, state: str) -> None:
    """`supervised` is the value of that setting. A failure is only logged."""
    if not is_under_systemd(supervised):
        if state == READY and supervised in ("systemd", "upstart"):
            log.warning("Cannot report readiness: that needs systemd, and its NOTIFY_SOCKET")
        return
    address = os.environ["NOTIFY_SOCKET"]
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
            sock.settimeout(1.0)
            sock.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)
    except OSError as error:
        log.warning("Cannot tell systemd %s: %s", state, error.strerror or error)
