"""Errors that are sent to clients as replies."""

from enum import Enum

from mypy_extensions import mypyc_attr


@mypyc_attr(native_class=False)
class CommandError(Exception):
    """A refused command. The message starts with its code, such as ERR or WRONGTYPE."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message

    def again(self) -> "CommandError":
        """A copy to raise, as an exception that is raised twice keeps both tracebacks."""
        return CommandError(self.message)


class Code(Enum):
    """Why a request was not run at this node."""

    # It may run on another node, or in a moment.
    MOVED = 0
    CLUSTERDOWN = 1
    TRYAGAIN = 2
    # It may run on a connection that can reach other shards.
    SPANS = 3
    # It may run once this node has loaded, or on the primary.
    LOADING = 4
    READONLY = 5
    # It can never run on this connection.
    CROSSSLOT = 6


@mypyc_attr(native_class=False)
class Refusal(CommandError):
    """The request was not run. `code` tells a proxy or coordinator whether and where to retry."""

    def __init__(self, code: Code, reason: str) -> None:
        super().__init__(f"{code.name} {reason}")
        self.code = code
        self.reason = reason

    def again(self) -> CommandError:
        return Refusal(self.code, self.reason)


def may_retry(error: CommandError) -> bool:
    return isinstance(error, Refusal) and error.code is not Code.CROSSSLOT


def is_about_routing(error: CommandError) -> bool:
    """Redis answers EXEC with these errors unchanged, and wraps all others in EXECABORT."""
    return isinstance(error, Refusal) and error.code not in (Code.LOADING, Code.READONLY)


@mypyc_attr(native_class=False)
class ProtocolError(Exception):
    """Bytes that are not RESP. Nothing after them on the connection can be trusted."""


def text(raw: bytes) -> str:
    """A client's bytes for use in a message; `encoded` gives the same bytes back."""
    return raw.decode("utf-8", "surrogateescape")


def encoded(message: str) -> bytes:
    return message.encode("utf-8", "surrogateescape")
