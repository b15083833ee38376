"""Looks host names up without letting a silent resolver hold anything up.

A lookup cannot be interrupted, and may take half a minute. So it runs on a thread that no exit
waits for, and all who ask for the same name meanwhile share it.
"""

import socket
import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import Final

import trio

NO_ANSWER: Final = "the name server does not answer"

_running: Final[dict[str, Future[list[str]]]] = {}


def _addresses_within(host: str, seconds: float) -> list[str]:
    """Blocks. Raises OSError."""
    try:
        return _look_up(host).result(seconds)
    except TimeoutError:
        raise socket.gaierror(socket.EAI_AGAIN, NO_ANSWER) from None


def connect_within(host: str, port: int, seconds: float) -> socket.socket:
    """Like `socket.create_connection`, whose timeout does not cover the lookup."""
    *others, last = _addresses_within(host, seconds)
    for address in others:
        with suppress(OSError):
            return socket.create_connection((address, port), seconds)
    return socket.create_connection((last, port), seconds)


async def addresses_of(host: str) -> list[str]:
    """Raises OSError."""
    lookup = _look_up(host)
    if not lookup.done():
        token, is_done = trio.lowlevel.current_trio_token(), trio.Event()

        def wake(_: object) -> None:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(is_done.set)

        lookup.add_done_callback(wake)
        await is_done.wait()
    if isinstance(error := lookup.exception(), OSError):
        # A copy, as the original would gain a traceback that refers back to it.
        raise socket.gaierror(*error.args)
    return lookup.result()


def _look_up(host: str) -> Future[list[str]]:
    lookup: Future[list[str]] = Future()
    with suppress(OSError, ValueError):
        lookup.set_result(_addresses(host, socket.AI_NUMERICHOST))
        return lookup
    if (shared := _running.setdefault(host, lookup)) is lookup:
        threading.Thread(target=_resolve, args=(host, lookup), daemon=True).start()
    return shared


def _resolve(host: str, lookup: Future[list[str]]) -> None:
    try:
        lookup.set_result(_addresses(host, 0))
    except OSError as error:
        reason = NO_ANSWER if error.errno == socket.EAI_AGAIN else error.strerror
        lookup.set_exception(socket.gaierror(error.errno, reason))
    except ValueError:
        lookup.set_exception(socket.gaierror(socket.EAI_NONAME, "it is no valid host name"))
    finally:
        del _running[host]


def _addresses(host: str, flags: int) -> list[str]:
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM, flags=flags)
    # A link-local address needs its zone, which the answer gives apart.
    return [host if "%" in host else str(each[4][0]) for each in found]
