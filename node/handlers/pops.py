"""What the pops of lists and sorted sets have in common: several keys, and waiting for one."""

from mypy_extensions import i64

from slotwise.node.commands.arguments import as_int_between, syntax_error
from slotwise.node.engine.client import Client
from slotwise.node.store.database import Database, Kind
from slotwise.node.store.value import Value
from slotwise.node.wire.numbers import INT64_MAX


class MultiPop:
    """The arguments of LMPOP, ZMPOP and their blocking forms, from `numkeys` on."""

    def __init__(self, args: list[bytes], position: int, front: bytes, back: bytes) -> None:
        numkeys = _as_positive(args[position], "numkeys")
        end = position + numkeys + 1
        if end >= len(args):
            raise syntax_error()
        self.keys = args[position + 1 : end]
        self.from_front = is_first_of(args[end], front, back)
        self.count = 1
        if end + 2 < len(args) and args[end + 1].lower() == b"count":
            end += 2
            self.count = _as_positive(args[end], "count")
        if end + 1 < len(args):
            raise syntax_error()


def is_first_of(arg: bytes, first: bytes, second: bytes) -> bool:
    """Which of two keywords, given in lower case, the argument is."""
    word = arg.lower()
    if word != first and word != second:
        raise syntax_error()
    return word == first


def first_present(db: Database, keys: list[bytes], kind: type[Kind]) -> tuple[bytes, Kind | None]:
    for key in keys:
        value = db.find(key, kind)
        if value is not None:
            return key, value
    return b"", None


def wait_for(
    client: Client, keys: list[bytes], kind: type[Value], deadline: i64, args: list[bytes]
) -> None:
    """Inside MULTI or a script, the wait times out at once."""
    if client.may_block:
        client.engine.blocking.block(client, keys, kind, deadline, args)
    else:
        client.reply.null_array()


def _as_positive(arg: bytes, name: str) -> int:
    return as_int_between(arg, 1, INT64_MAX, f"ERR {name} should be greater than 0")
