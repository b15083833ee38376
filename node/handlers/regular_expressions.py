"""ARGREP's regular expressions: POSIX extended ones over bytes, with the escapes that Redis takes.

They are translated for RE2, which like Redis matches in linear time. Python's `re` can take
exponential time, and would stall the node.
"""

import re
from collections.abc import Callable

from slotwise.node.wire.errors import CommandError

_MOST_REPEATS = 255
# What RE2 may spend on one expression.
_MEMORY = 1 << 20
_ESCAPES = {
    **{bytes([letter]): b"\\%c" % letter for letter in b"tnrfawWdDbB"},
    b"e": rb"\x1b",
    b"s": b"[[:space:]]",
    b"S": b"[^[:space:]]",
}
_CLASSES = {
    b"alnum": b"0-9A-Za-z",
    b"alpha": b"A-Za-z",
    b"blank": b" \t",
    b"cntrl": b"\x00-\x1f\x7f",
    b"digit": b"0-9",
    b"graph": b"!-~",
    b"lower": b"a-z",
    b"print": b" -~",
    b"punct": b"!-/:-@[-`{-~",
    b"space": b" \t-\r",
    b"upper": b"A-Z",
    b"xdigit": b"0-9A-Fa-f",
}
_TOKEN = re.compile(
    rb"""(?P<bracket>\[(?P<negated>\^?+)(?P<members>\]?+(?:\[:[^:]*+:\]|[^]])*+)(?P<closed>\]?))
    |(?P<repeat>[*+?]\??|\{(?P<bounds>[^}]*+)(?P<ended>\}?)\??)
    |\(\?\#[^)]*\)
    |(?P<group>\((?:\?(?P<flags>[inrU-]*+)(?P<scope>[:)]?))?)
    |\\Q(?P<quoted>.*?)(?:\\E|\Z)
    |\\x(?P<hex>\{[^}]*\}?|[0-9a-fA-F]{0,2})
    |\\(?P<escaped>.?)
    |(?P<plain>.)""",
    re.VERBOSE | re.DOTALL,
)
_MEMBER = re.compile(rb"(.)-(.)|\[:([^:]*):\]|(\[[.=:])|(.)", re.DOTALL)
_BOUNDS = re.compile(rb"(\d*)(,?)(\d*)")


def compile_search(expression: bytes, ignores_case: bool) -> Callable[[bytes], object]:
    """The result is true for a value that has a match. Raises CommandError."""
    # Few nodes need it, and it adds megabytes to a process.
    import re2

    if not expression:
        raise CommandError("ERR regular expression is empty")
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.dot_nl, options.log_errors, options.max_mem = True, False, _MEMORY
    translated = _Translation(expression, ignores_case).finish()
    try:
        search: Callable[[bytes], object] = re2.compile(translated, options).search
    except re2.error:
        raise _invalid("It is too large") from None
    return search


class _Group:
    def __init__(self, ignores_case: bool) -> None:
        self.ignores_case = ignores_case
        # The last is what a repetition applies to, so it is empty at the start of a branch.
        self.atoms = [b""]


class _Translation:
    """Spells every byte as a set of numbers, as RE2 would also fold the case of Latin-1."""

    def __init__(self, expression: bytes, ignores_case: bool) -> None:
        self._groups = [_Group(ignores_case)]
        self._refusal = ""
        for token in _TOKEN.finditer(expression):
            if token["repeat"]:
                self._repeat(token, expression[token.end() : token.end() + 1])
            elif token["group"]:
                self._open(token["flags"], token["scope"])
            elif token["plain"] == b")" and len(self._groups) > 1:
                closed = self._groups.pop()
                self._groups[-1].atoms.append(b"(?:%b)" % b"".join(closed.atoms))
            else:
                self._groups[-1].atoms += self._atoms(token)

    def finish(self) -> bytes:
        if len(self._groups) > 1:
            raise _invalid("Missing ')'")
        if self._refusal:
            raise CommandError(f"ERR regular expression {self._refusal} are not supported")
        return b"".join(self._groups[0].atoms)

    def _open(self, flags: bytes | None, scope: bytes | None) -> None:
        if flags is not None and not scope:
            raise _invalid("Invalid regexp")
        on, _, off = (flags or b"").partition(b"-")
        if b"n" in on:
            self._refusal = "newline flags"
        ignores_case = (self._groups[-1].ignores_case or b"i" in on) and b"i" not in off
        if scope == b")":
            self._groups[-1].ignores_case = ignores_case
            self._groups[-1].atoms.append(b"")
        else:
            self._groups.append(_Group(ignores_case))

    def _repeat(self, token: re.Match[bytes], following: bytes) -> None:
        sign = token[0][:1]
        if sign == b"{":
            sign = _bounds(token["bounds"], bool(token["ended"]))
        if following in (b"*", b"+") and not token[0][1:].endswith(b"?"):
            raise _invalid("Invalid use of repetition operators")
        atoms = self._groups[-1].atoms
        atoms[-1] = b"(?:%b)%b" % (atoms[-1], sign)

    def _atoms(self, token: re.Match[bytes]) -> list[bytes]:
        if token["bracket"]:
            members = _members(token["members"])
            if not token["closed"]:
                raise _invalid("Missing ']'")
            return [self._one_of(members, bool(token["negated"]))]
        if token["quoted"] is not None:
            return [self._one_of({byte}) for byte in token["quoted"]]
        if token["hex"] is not None:
            return [self._one_of(_numbered(token["hex"]))]
        if token["escaped"] is not None:
            return [self._escape(token["escaped"])]
        plain = token["plain"]
        if plain == b"|":
            return [plain, b""]
        return [b"" if plain is None else plain if plain in b".^$" else self._one_of(set(plain))]

    def _escape(self, letter: bytes) -> bytes:
        if not letter:
            raise _invalid("Trailing backslash")
        if letter.isdigit():
            self._refusal = "backreferences"
        elif letter in b"<>":
            self._refusal = r"escapes \< and \>, unlike \b,"
        return _ESCAPES.get(letter) or self._one_of(set(letter))

    def _one_of(self, members: set[int], negated: bool = False) -> bytes:
        if self._groups[-1].ignores_case:
            members |= set(bytes(members).swapcase())
        if not members:
            return rb"[^\x00-\xff]"
        spelled = b"".join(rb"\x%02x" % byte for byte in sorted(members))
        return b"[^%b]" % spelled if negated else b"[%b]" % spelled


def _members(text: bytes) -> set[int]:
    members: set[int] = set()
    for member in _MEMBER.finditer(text):
        low, high, name, other, single = member.groups()
        if other and other != b"[:":
            raise _invalid("Unknown collating element")
        if other or (name is not None and name not in _CLASSES):
            raise _invalid("Unknown character class name")
        if (low and low > high) or (single == b"-" and 0 < member.start() < len(text) - 1):
            raise _invalid("Invalid character range")
        if name is not None:
            members |= _members(_CLASSES[name])
        else:
            members.update(single or range(low[0], high[0] + 1))
    return members


def _numbered(digits: bytes) -> set[int]:
    if digits.startswith(b"{") and not re.fullmatch(rb"\{[0-9a-fA-F]{0,8}\}", digits):
        raise _invalid("Missing '}'")
    number = int(digits.strip(b"{}") or b"0", 16)
    return {number} if number < 256 else set()


def _bounds(text: bytes, is_ended: bool) -> bytes:
    if not (text or is_ended):
        raise _invalid("Missing '}'")
    match = _BOUNDS.fullmatch(text)
    if not (match and text and is_ended):
        raise _invalid("Invalid contents of {}")
    least, comma, most = match.groups()
    counts = [int(least or b"0"), *([int(most)] if most else [])]
    if counts[0] > counts[-1]:
        raise _invalid("Invalid contents of {}")
    if counts[-1] > _MOST_REPEATS:
        raise _invalid(f"Maximum repetition in {{}} larger than {_MOST_REPEATS}")
    return b"{%d%b%b}" % (counts[0], comma, b"%d" % counts[-1] if most else b"")


def _invalid(problem: str) -> CommandError:
    return CommandError(f"ERR invalid regular expression: {problem}")
