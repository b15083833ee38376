"""`slotwise probe`: a container's health check.

Containers run it all day, and nearly all its cost is Python's start. So it imports next to nothing:
`socket` alone would double that, and `http.client` multiply it.
"""

import _socket
import sys

USAGE = """Usage: slotwise probe live|ready PORT

Asks the node or proxy on this machine whose metrics-port is PORT, and prints its answer.
The exit code is 0 if it is alive, or ready, and 1 otherwise."""

_SECONDS = 5
_MOST_BYTES = 4096
# As bytes, for which Python loads no codec.
_LOOPBACKS = ((_socket.AF_INET, b"127.0.0.1"), (_socket.AF_INET6, b"::1"))


def main(arguments: list[str]) -> None:
    match arguments:
        case ["--help" | "-h"]:
            print(USAGE)
        case ["live" | "ready" as question, port] if port.isdecimal() and int(port) < 2**16:
            is_well, words = _ask(question, int(port))
            print(words)
            sys.exit(0 if is_well else 1)
        case _:
            sys.exit(USAGE)


def _ask(question: str, port: int) -> tuple[bool, str]:
    errors = []
    for family, host in _LOOPBACKS:
        try:
            answer = _get(family, (host, port), question)
        except OSError as error:
            errors.append(error.strerror or str(error))
            continue
        head, _, body = answer.decode(errors="replace").partition("\r\n\r\n")
        if not head.startswith("HTTP/1."):
            return False, f"port {port} is no metrics-port"
        return head.split()[1:2] == ["200"], body.strip()
    return False, f"no answer on port {port}: {errors[0]}"


def _get(family: int, address: tuple[bytes, int], page: str) -> bytes:
    connection, answer = _socket.socket(family), b""
    try:
        connection.settimeout(_SECONDS)
        connection.connect(address)
        connection.sendall(f"GET /{page} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        connection.shutdown(_socket.SHUT_WR)
        while len(answer) < _MOST_BYTES and (piece := connection.recv(_MOST_BYTES)):
            answer += piece
    finally:
        connection.close()
    return answer
