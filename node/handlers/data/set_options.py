"""The options of SET and its relatives."""

from typing import Final

from mypy_extensions import i64

from slotwise.node.commands.arguments import as_int, syntax_error
from slotwise.node.store.database import KEEP_DEADLINE
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import fits_int64

EXPIRY_SYNTAX: Final = "EX seconds | PX milliseconds | EXAT unix-seconds | PXAT unix-milliseconds"
TIMED: Final = (b"ex", b"px", b"exat", b"pxat")
COMPARISONS: Final = (b"ifeq", b"ifne", b"ifdeq", b"ifdne")


class SetOptions:
    """Reads `args` from `position`. `allowed` names the options besides the four expiry times."""

    def __init__(self, args: list[bytes], position: i64, allowed: tuple[bytes, ...]) -> None:
        # Each holds at most one option of its kind, in lower case, though it may be repeated.
        self.presence = b""
        self.comparison = b""
        self.expiry = b""
        self.compared = b""
        self.get = False
        self._amount = b""
        while position < len(args):
            option = args[position].lower()
            position += 1
            has_value = option in TIMED or option in COMPARISONS
            if (option not in TIMED and option not in allowed) or (
                has_value and position == len(args)
            ):
                raise syntax_error()
            if option == b"get":
                self.get = True
            elif option == b"nx" or option == b"xx":
                self.presence = _only(self.presence, option)
            elif option in COMPARISONS:
                # Redis takes NX or XX after a comparison, but not before one.
                self.comparison = _only(self.presence or self.comparison, option)
                self.compared = args[position]
            else:
                self.expiry = _only(self.expiry, option)
                self._amount = args[position] if has_value else b""
            if has_value:
                position += 1

    def deadline(self, now: i64, command: str) -> i64:
        """In the form that `Database.put` takes."""
        if self.expiry in TIMED:
            return as_deadline(self.expiry, self._amount, now, command)
        return KEEP_DEADLINE if self.expiry == b"keepttl" else 0


def as_deadline(unit: bytes, arg: bytes, now: int, command: str) -> int:
    """A positive time, given after EX, PX, EXAT or PXAT, in Unix milliseconds."""
    amount = as_int(arg)
    deadline = amount * 1000 if unit.startswith(b"e") else amount
    if not unit.endswith(b"at"):
        deadline += now
    if amount <= 0 or not fits_int64(deadline):
        raise CommandError(f"ERR invalid expire time in '{command}' command")
    return deadline


def _only(earlier: bytes, option: bytes) -> bytes:
    if len(earlier) > 0 and earlier != option:
        raise syntax_error()
    return option
