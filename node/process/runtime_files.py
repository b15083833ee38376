"""The files by which local programs find a process: its Unix socket and its PID file."""

import contextlib
import errno
import logging
import os
import socket
from collections.abc import Callable, Iterator
from pathlib import Path

from slotwise.node.config.general import DIR, PIDFILE, UNIXSOCKET, UNIXSOCKETPERM
from slotwise.node.config.settings import Config
from slotwise.node.wire.link import Link
from slotwise.node.wire.listener import Listener, ListenError
from slotwise.node.wire.reactor import Reactor

log = logging.getLogger(__name__)


@contextlib.contextmanager
def runtime_files(
    reactor: Reactor, config: Config, on_accept: Callable[[Link], None]
) -> Iterator[None]:
    with contextlib.ExitStack() as files:
        if config[UNIXSOCKET]:
            path = config[DIR] / config[UNIXSOCKET]
            Listener(reactor, _unix_socket(path, config[UNIXSOCKETPERM]), on_accept)
            files.callback(path.unlink, missing_ok=True)
        if config[PIDFILE]:
            path = config[DIR] / config[PIDFILE]
            try:
                path.write_text(f"{os.getpid()}\n")
                files.callback(path.unlink, missing_ok=True)
            except OSError as error:
                # Redis's stock file names a folder that only root may write to.
                log.warning("Cannot write %s: %s", path, error.strerror)
        yield


def _unix_socket(path: Path, permissions: int) -> socket.socket:
    sock = socket.socket(socket.AF_UNIX)
    try:
        if path.is_socket() and _is_abandoned(path):
            path.unlink()
        sock.bind(str(path))
        if permissions:
            path.chmod(permissions)
        sock.listen(socket.SOMAXCONN)
    except OSError as error:
        sock.close()
        raise ListenError(f"cannot listen on {path}: {error.strerror or error}") from None
    return sock


def _is_abandoned(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(str(path)) == errno.ECONNREFUSED
