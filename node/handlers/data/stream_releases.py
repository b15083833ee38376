"""XNACK: giving pending entries back to their group."""

from slotwise.node.commands.arguments import as_int, as_int_between
from slotwise.node.commands.keyspec import Keys
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import node_of
from slotwise.node.handlers.data.stream_claims import find_group
from slotwise.node.handlers.data.stream_forms import as_id, family
from slotwise.node.store.stream_group import Delivery
from slotwise.node.wire.errors import CommandError, text
from slotwise.node.wire.numbers import INT64_MAX


class _Release:
    def __init__(self, args: list[bytes]) -> None:
        self._mode = args[3].lower()
        if self._mode not in (b"silent", b"fail", b"fatal"):
            raise CommandError("ERR mode must be SILENT, FAIL, or FATAL")
        self._count = INT64_MAX if self._mode == b"fatal" else -1
        self.force = False
        self.ids: list[bytes] = []
        position = 4
        while position < len(args):
            position += self._read_option(args, position)
        if len(self.ids) == 0:
            raise CommandError("ERR syntax error, expected IDS keyword")

    def count_after(self, count: int) -> int:
        """The new delivery count."""
        if self._count >= 0:
            return self._count
        return max(0, count - 1) if self._mode == b"silent" else count

    def _read_option(self, args: list[bytes], position: int) -> int:
        option, left = args[position].lower(), len(args) - position - 2
        if option == b"force":
            self.force = True
            return 1
        if option == b"retrycount" and left >= 0:
            self._count = as_int(args[position + 1])
            if self._count < 0:
                raise CommandError("ERR Invalid RETRYCOUNT value, must be >= 0")
            return 2
        if option != b"ids" or left < 0:
            raise CommandError(f"ERR Unrecognized XNACK option '{text(args[position])}'")
        error = "ERR numids must be a positive integer"
        count = as_int_between(args[position + 1], 1, 2**31 - 1, error)
        if count > left:
            raise CommandError("ERR number of IDs doesn't match numids")
        self.ids = args[position + 2 : position + 2 + count]
        return 2 + count


@family.command(
    "xnack key group <SILENT | FAIL | FATAL> IDS numids id ... [RETRYCOUNT count] [FORCE]",
    -7,
    "write fast",
    [Keys("RW update")],
    summary="Release pending entries, so that any consumer can claim them at once.",
)
def xnack(client: Client, args: list[bytes]) -> None:
    stream, group = find_group(client, args[1], args[2])
    release = _Release(args)
    released = 0
    for entry_id in [as_id(word) for word in release.ids]:
        old = group.pending.get(entry_id)
        if old is not None or (release.force and stream.entry(entry_id) is not None):
            count = release.count_after(0 if old is None else old.count)
            stream.deliver(group, Delivery(entry_id, None, 0, count))
            released += 1
    if released > 0:
        client.db.space.changes += released
        node_of(client).stream_wakeups.wake(client.db, args[1])
    client.reply.integer(released)
