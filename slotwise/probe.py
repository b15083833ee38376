"""`slotwise probe`: a container's health check."""

import sys
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException

USAGE = """Usage: slotwise probe live|ready PORT

Asks the node or proxy on this machine whose metrics-port is PORT, and prints its answer.
The exit code is 0 if it is alive, or ready, and 1 otherwise."""

_SECONDS = 5


def main(arguments: list[str]) -> None:
    match arguments:
        case ["--help" | "-h"]:
            print(USAGE)
        case ["live" | "ready" as question, port] if port.isdecimal() and int(port) < 2**16:
            try:
                is_well, words = _ask(question, int(port))
            except OSError as error:
                is_well, words = False, f"no answer on port {port}: {error.strerror or error}"
            except HTTPException:
                is_well, words = False, f"port {port} is no metrics-port"
            print(words)
            sys.exit(0 if is_well else 1)
        case _:
            sys.exit(USAGE)


def _ask(question: str, port: int) -> tuple[bool, str]:
    with closing(HTTPConnection("localhost", port, _SECONDS)) as connection:
        connection.request("GET", f"/{question}")
        response = connection.getresponse()
        words = response.read(4096).decode(errors="replace").strip()
    return response.status == HTTPStatus.OK, words
