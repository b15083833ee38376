"""Finds a request of an attempt that would pass a blocked client.

On one Redis, a client that is blocked on a key is served right after the request that gives it
something. Here that happens only after the commit, so later requests may only add to the key.
"""

from mypy_extensions import i64

from slotwise.node.commands import table
from slotwise.node.commands.routing import Span
from slotwise.node.commands.table import Command
from slotwise.node.txn.footprint import only_adds


class AwaitedKeys:
    def __init__(self) -> None:
        # Those that their owners have reported, which may be after their use.
        self.keys: set[bytes] = set()
        # The position of the first request that wrote a key, and of the first later one to use it.
        self._writers: dict[bytes, int] = {}
        self._users: dict[bytes, int] = {}

    def note(self, position: int, command: Command, args: list[bytes]) -> None:
        if command.span is Span.MOVE_ITEM:
            self._note_use(position, args[1])
            self._writers.setdefault(args[2], position)
            return
        for key in command.keys(args):
            if not only_adds(command):
                self._note_use(position, key)
            if command.flags & table.WRITE:
                self._writers.setdefault(key, position)

    def first_to_pass(self) -> i64:
        """That request's position, or 0 if there is none."""
        first = 0
        for key in self.keys:
            position = self._users.get(key, 0)
            if position > 0 and (first == 0 or position < first):
                first = position
        return first

    def _note_use(self, position: int, key: bytes) -> None:
        if self._writers.get(key, position) < position:
            self._users.setdefault(key, position)
