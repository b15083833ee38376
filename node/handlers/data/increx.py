"""INCREX: a counter with bounds and an expiry."""

from typing import Final

from slotwise.node.commands.arguments import as_int, syntax_error
from slotwise.node.commands.keyspec import Keys
from slotwise.node.engine.client import Client
from slotwise.node.handlers.data.expiry import expire_at
from slotwise.node.handlers.data.set_options import EXPIRY_SYNTAX, TIMED, as_deadline
from slotwise.node.handlers.data.string_edits import family
from slotwise.node.handlers.data.strings import log_set
from slotwise.node.handlers.long_double import LARGEST, LongDouble, as_long_double
from slotwise.node.store import events
from slotwise.node.store.database import KEEP_DEADLINE
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import INT64_MAX, INT64_MIN, fits_int64, format_int
from slotwise.node.wire.reply import Reply

_CROSSED_BOUNDS: Final = "ERR LBOUND can't be greater than UBOUND"


class _Options:
    def __init__(self, args: list[bytes]) -> None:
        self.integer: int | None = None
        self.real: LongDouble | None = None
        # Their type is known only once all options are read.
        self.lower: bytes | None = None
        self.upper: bytes | None = None
        self.saturates = False
        self.keeps_deadline = False
        self.expiry = b""
        self._amount = b""
        position = 2
        while position < len(args):
            option = args[position].lower()
            if self._read_flag(option):
                position += 1
            elif position + 1 < len(args) and self._read_value(option, args[position + 1]):
                position += 2
            else:
                raise syntax_error()

    def deadline(self, now: int) -> int:
        """In the form that `Database.put` takes."""
        if self.expiry in TIMED:
            return as_deadline(self.expiry, self._amount, now, "increx")
        if self.keeps_deadline:
            raise CommandError("ERR ENX flag requires an expiration")
        return 0 if self.expiry else KEEP_DEADLINE

    def _read_flag(self, option: bytes) -> bool:
        if option == b"saturate" and not self.saturates:
            self.saturates = True
        elif option == b"enx" and not self.keeps_deadline and self.expiry != b"persist":
            self.keeps_deadline = True
        elif option == b"persist" and not self.keeps_deadline and not self.expiry:
            self.expiry = option
        else:
            return False
        return True

    def _read_value(self, option: bytes, value: bytes) -> bool:
        has_increment = self.integer is not None or self.real is not None
        if option == b"byint" and not has_increment:
            self.integer = _as_integer(value, "Increment")
        elif option == b"byfloat" and not has_increment:
            self.real = real = _as_real(value, "Increment")
            if not real.finite:
                raise CommandError("ERR BYFLOAT increment cannot be Infinity")
        elif option == b"lbound" and self.lower is None:
            self.lower = value
        elif option == b"ubound" and self.upper is None:
            self.upper = value
        elif option in TIMED and not self.expiry:
            self.expiry, self._amount = option, value
        else:
            return False
        return True


class _Increment:
    def apply(self, stored: bytes, saturates: bool, reply: Reply) -> bytes | None:
        """Writes the reply. Returns the new value, or None if it would be out of bounds."""
        raise NotImplementedError


class _IntegerIncrement(_Increment):
    def __init__(self, options: _Options) -> None:
        lower, upper = options.lower, options.upper
        self._amount = 1 if options.integer is None else options.integer
        self._lower = INT64_MIN if lower is None else _as_integer(lower, "LBOUND")
        self._upper = INT64_MAX if upper is None else _as_integer(upper, "UBOUND")
        if self._lower > self._upper:
            raise CommandError(_CROSSED_BOUNDS)

    def apply(self, stored: bytes, saturates: bool, reply: Reply) -> bytes | None:
        old = as_int(stored)
        new = min(max(old + self._amount, self._lower), self._upper)
        is_refused = new != old + self._amount and not saturates
        if is_refused:
            new = old
        elif not fits_int64(new - old):
            raise CommandError("ERR applied increment would overflow")
        reply.array(2)
        reply.integer(new)
        reply.integer(new - old)
        return None if is_refused else format_int(new)


class _RealIncrement(_Increment):
    def __init__(self, options: _Options, amount: LongDouble) -> None:
        lower, upper = options.lower, options.upper
        self._amount = amount
        self._lower = LARGEST.negated() if lower is None else _as_real(lower, "LBOUND")
        self._upper = LARGEST if upper is None else _as_real(upper, "UBOUND")
        if self._lower.exceeds(self._upper):
            raise CommandError(_CROSSED_BOUNDS)

    def apply(self, stored: bytes, saturates: bool, reply: Reply) -> bytes | None:
        old = as_long_double(stored)
        if not old.finite:
            raise CommandError("ERR value cannot be Infinity")
        new = old.plus(self._amount)
        is_high = new.exceeds(self._upper) if new.finite else new.significand > 0
        is_outside = is_high or not new.finite or self._lower.exceeds(new)
        if is_outside:
            new = old if not saturates else self._upper if is_high else self._lower
        applied = new.plus(old.negated())
        if not applied.finite:
            raise CommandError("ERR applied increment would be Infinity")
        spelled = new.as_text()
        reply.array(2)
        reply.spelled_double(spelled)
        reply.spelled_double(applied.as_text())
        return None if is_outside and not saturates else spelled


@family.command(
    "increx key [BYFLOAT float | BYINT integer] [SATURATE] [LBOUND bound] [UBOUND bound] "
    f"[{EXPIRY_SYNTAX} | PERSIST] [ENX]",
    -2,
    "write denyoom fast",
    [Keys("RW access update")],
    summary="Add to a number within bounds, and set its expiry.",
)
def increx(client: Client, args: list[bytes]) -> None:
    db, key, options = client.db, args[1], _Options(args)
    real = options.real
    increment = _IntegerIncrement(options) if real is None else _RealIncrement(options, real)
    deadline = options.deadline(db.space.now)
    old = db.find_string(key)
    new = increment.apply(b"0" if old is None else old, options.saturates, client.reply)
    if new is None:
        return
    had_deadline = db.deadline(key) > 0
    if had_deadline and options.keeps_deadline:
        deadline = KEEP_DEADLINE
    if deadline > 0 and db.space.has_passed(deadline):
        expire_at(client, key, deadline)
        return
    db.put(key, new, deadline)
    db.changed(key, events.STRING, b"incrby" if real is None else b"incrbyfloat")
    if deadline > 0 or (deadline == 0 and had_deadline):
        db.notify(key, events.GENERIC, b"expire" if deadline else b"persist")
    log_set(client, key, new, deadline)


def _as_integer(arg: bytes, name: str) -> int:
    return as_int(arg, f"ERR {name} is not an integer or out of range")


def _as_real(arg: bytes, name: str) -> LongDouble:
    return as_long_double(arg, f"ERR {name} is not a valid float")
