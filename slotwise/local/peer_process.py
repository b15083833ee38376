"""Asks the kernel which local process opened a TCP connection."""

import os
import socket
import struct
from collections.abc import Iterable
from contextlib import suppress

# From linux/netlink.h and linux/inet_diag.h.
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_REQUEST_FLAG = 1
_HEADER = struct.Struct("=IHHII")
_QUERY = struct.Struct("=BBxxi2s2s16s16sIq")
_ANSWER = struct.Struct("=4xH78xI")


def dialler_of(accepted: socket.socket, pids: Iterable[int]) -> int | None:
    """The one of these processes that holds the other end. It is 0 if some other process does, and
    None if that end is closed."""
    try:
        name = f"socket:[{_inode_of_other_end(accepted)}]"
        found = next((pid for pid in pids if _holds(pid, name)), 0)
        # Asked again, as the end may have been closed during the search.
        return found if found or _inode_of_other_end(accepted) else None
    except OSError:
        return None


def _inode_of_other_end(accepted: socket.socket) -> int:
    ends = accepted.getpeername(), accepted.getsockname()
    ports = [end[1].to_bytes(2, "big") for end in ends]
    hosts = [socket.inet_pton(accepted.family, end[0]) for end in ends]
    query = _QUERY.pack(accepted.family, socket.IPPROTO_TCP, -1, *ports, *hosts, 0, -1)
    header = _HEADER.pack(_HEADER.size + len(query), _SOCK_DIAG_BY_FAMILY, _REQUEST_FLAG, 0, 0)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(header + query)
        kind, inode = _ANSWER.unpack_from(kernel.recv(4096))
    return inode if kind == _SOCK_DIAG_BY_FAMILY else 0


def _holds(pid: int, name: str) -> bool:
    with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
        for descriptor in descriptors:
            with suppress(OSError):
                if os.readlink(descriptor) == name:
                    return True
    return False
