"""The arguments of the commands that name hash fields after FIELDS and a count."""

from typing import Final

from slotwise.node.commands.arguments import as_int, as_int_between
from slotwise.node.commands.table import wrong_arity
from slotwise.node.handlers.data.member_expiry import checked_deadline
from slotwise.node.wire.errors import CommandError, text
from slotwise.node.wire.numbers import INT64_MAX

_MOST_FIELDS: Final = 2**31 - 1
_TIMED: Final = (b"ex", b"px", b"exat", b"pxat")


def plain_fields(args: list[bytes]) -> list[bytes]:
    """For a command without options."""
    if args[2].lower() != b"fields":
        raise CommandError("ERR Mandatory argument FIELDS is missing or not at the right position")
    count = as_int_between(args[3], 1, INT64_MAX, "ERR Number of fields must be a positive integer")
    if count != len(args) - 4:
        raise CommandError("ERR The `numfields` parameter must match the number of arguments")
    return args[4:]


def as_field_deadline(unit: bytes, arg: bytes, now: int, command: str) -> int:
    """`unit` is EX, PX, EXAT or PXAT, in lower case."""
    amount = as_int(arg)
    if amount < 0:
        raise CommandError("ERR invalid expire time, must be >= 0")
    deadline = amount * 1000 if unit.startswith(b"e") else amount
    return checked_deadline(deadline if unit.endswith(b"at") else now + deadline, command)


class FieldOptions:
    """Options may stand before or after the fields."""

    def __init__(self, args: list[bytes], command: str, now: int) -> None:
        # The fields; for HSETEX, each with its value after it.
        self.items: list[bytes] = []
        self.condition = b""
        # The one option about expiry, in lower case, and the time if it has one.
        self.expiry = b""
        self.deadline: int | None = None
        self._args = args
        self._command = command
        self._now = now

    def read_for_expire(self) -> None:
        args = self._args
        conditions: set[bytes] = set()
        position = 3
        while position < len(args):
            option = args[position].lower()
            if option == b"fields":
                if len(self.items) == 0 and position + 2 >= len(args):
                    raise CommandError(
                        "ERR FIELDS requires at least numfields and one field argument"
                    )
                error = "ERR Parameter `numFields` should be greater than 0"
                position = self._read_items(position, 1, error)
            elif option in (b"nx", b"xx", b"gt", b"lt"):
                conditions.add(option)
                self.condition = option
                position += 1
            else:
                raise _unknown(args[position])
        self._require_items()
        if len(conditions) > 1:
            raise CommandError("ERR Multiple condition flags specified")

    def read_for_access(self, storing: bool) -> None:
        """For HSETEX if `storing`, or else HGETEX."""
        args = self._args
        untimed = b"keepttl" if storing else b"persist"
        position = 2
        while position < len(args):
            option = args[position].lower()
            if option == b"fields":
                width = 2 if storing else 1
                position = self._read_items(position, width, "ERR invalid number of fields")
            elif option == untimed or option in _TIMED:
                position = self._read_expiry(position, untimed)
            elif storing and (option == b"fnx" or option == b"fxx"):
                if len(self.condition) > 0:
                    raise CommandError("ERR Only one of FXX or FNX arguments can be specified")
                self.condition = option
                position += 1
            else:
                raise _unknown(args[position])
        self._require_items()

    def _read_items(self, position: int, width: int, error: str) -> int:
        if len(self.items) > 0:
            raise CommandError("ERR FIELDS keyword specified multiple times")
        if position + 1 == len(self._args):
            raise wrong_arity(self._command)
        count = as_int_between(self._args[position + 1], 1, _MOST_FIELDS, error)
        end = position + 2 + count * width
        if end > len(self._args):
            raise CommandError("ERR wrong number of arguments")
        self.items = self._args[position + 2 : end]
        return end

    def _read_expiry(self, position: int, untimed: bytes) -> int:
        if len(self.expiry) > 0:
            choices = f"EX, PX, EXAT, PXAT or {text(untimed.upper())}"
            raise CommandError(f"ERR Only one of {choices} arguments can be specified")
        self.expiry = self._args[position].lower()
        if self.expiry == untimed:
            return position + 1
        if position + 1 == len(self._args):
            raise CommandError("ERR missing expire time")
        amount = self._args[position + 1]
        self.deadline = as_field_deadline(self.expiry, amount, self._now, self._command)
        return position + 2

    def _require_items(self) -> None:
        if len(self.items) == 0:
            raise CommandError("ERR missing FIELDS argument")


def _unknown(arg: bytes) -> CommandError:
    shown = text(arg.partition(b"\0")[0])
    return CommandError(f"ERR unknown argument: {shown}")
