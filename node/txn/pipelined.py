"""Finds the requests of a client's pipeline that can share the transaction of the one before them.

Otherwise each would wait for two commits of its own.
"""

from typing import Final

from slotwise.node.commands import table
from slotwise.node.commands.routing import Span
from slotwise.node.commands.table import Command
from slotwise.node.engine.client import Client
from slotwise.node.engine.interfaces import Postpone
from slotwise.node.txn.footprint import is_keyless
from slotwise.node.wire.errors import CommandError

_MOST_REQUESTS: Final = 64
_MOST_BYTES: Final = 256 * 1024
# Their plans treat them as the first of a request.
_ALONE: Final = frozenset([Span.EXTERNAL, Span.POP_FIRST, Span.READ_STREAMS])


def is_plain(command: Command) -> bool:
    """Whether it only uses keys, and answers at once."""
    uses_data = command.is_script() or command.flags & (table.READONLY | table.WRITE) != 0
    may_wait = command.flags & table.BLOCKING != 0 or command.span in _ALONE
    return uses_data and not (may_wait or is_keyless(command))


def admit_coming(client: Client) -> list[tuple[Command, list[bytes]]]:
    """The client's next requests, as far as they are plain and the guards let them run now."""
    admitted: list[tuple[Command, list[bytes]]] = []
    size = 0
    try:
        for args in client.coming_requests(_MOST_REQUESTS):
            command = table.lookup(args)
            size += sum(map(len, args))
            if not (is_plain(command) and command.takes(len(args))) or size > _MOST_BYTES:
                break
            client.engine.dispatcher.admit(client, command, args)
            admitted.append((command, args))
    except CommandError:
        pass
    except Postpone:
        client.engine.unpark(client)
    return admitted
