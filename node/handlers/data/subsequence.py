"""LCS, a whole row of the table at a time (Hyyrö, "Bit-parallel LCS-length computation
revisited")."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.node.commands.arguments import as_int, syntax_error
from slotwise.node.commands.keyspec import Keys
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.wire.errors import CommandError

family: Final = Family("string")

# The limit is on the table that Redis would allocate. Ours has a bit for each cell.
_CELL_BYTES: Final = 4
# The sum of two such words fits an i64.
_WORD_BITS: Final = 62
_FULL_WORD: Final = (1 << _WORD_BITS) - 1

# Where it starts in the first string and in the second, and its length.
Match = tuple[int, int, int]


@family.command(
    "lcs key key [LEN] [IDX] [MINMATCHLEN count] [WITHMATCHLEN]",
    -3,
    "readonly",
    [Keys("RO access", 1, 2)],
    summary="Find the longest common subsequence of two strings.",
)
def lcs(client: Client, args: list[bytes]) -> None:
    first, second = _operand(client, args[1]), _operand(client, args[2])
    flags, shortest = _options(args[3:])
    if (len(first) + 1) * (len(second) + 1) * _CELL_BYTES > int(client.engine.bulk_limit):
        raise CommandError(
            "ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len"
        )
    if b"len" in flags:
        client.reply.integer(_Table(first, second, False).length)
        return
    matches = _matches(first, second) if first and second else []
    if b"idx" not in flags:
        client.reply.bulk(b"".join([first[at : at + size] for at, _, size in matches[::-1]]))
        return
    parts = 3 if b"withmatchlen" in flags else 2
    listed = [
        [(at, at + length - 1), (other, other + length - 1), length][:parts]
        for at, other, length in matches
        if length >= shortest
    ]
    client.reply.value({"matches": listed, "len": sum(match[2] for match in matches)})


def _operand(client: Client, key: bytes) -> bytes:
    try:
        return client.db.find_string(key) or b""
    except CommandError:
        raise CommandError("ERR The specified keys must contain string values") from None


def _options(args: list[bytes]) -> tuple[set[bytes], int]:
    flags: set[bytes] = set()
    shortest = 0
    words = iter(args)
    for word in words:
        if word.lower() in (b"len", b"idx", b"withmatchlen"):
            flags.add(word.lower())
        elif word.lower() == b"minmatchlen" and (value := next(words, None)) is not None:
            shortest = as_int(value)
        else:
            raise syntax_error()
    if b"len" in flags and b"idx" in flags:
        raise CommandError("ERR If you want both the length and indexes, please just use IDX.")
    return flags, shortest


class _Table:
    """A row for each byte of `down`. Its bit j is clear if taking in `across[j]` lengthens the
    common subsequence."""

    def __init__(self, down: bytes, across: bytes, keeps_rows: bool) -> None:
        width = i64(len(across)) // _WORD_BITS + 1
        starts, places = _places(down, across, width)
        step = width if keeps_rows else i64(0)
        rows = vec[i64]([_FULL_WORD] * (width + step * len(down)))
        length: i64 = 0
        for row in range(i64(len(down))):
            above, start = row * step, starts[i64(down[row])]
            carry: i64 = 0
            for index in range(width):
                word = rows[above + index]
                matched = word & places[start + index]
                total = word + matched + carry
                carry = total >> _WORD_BITS
                rows[above + step + index] = (total | word - matched) & _FULL_WORD
            length += carry
        self.length = length
        self._rows = rows
        self._width = width

    def is_set(self, row: i64, column: i64) -> bool:
        """Both count from 1."""
        word = self._rows[row * self._width + (column - 1) // _WORD_BITS]
        return word >> (column - 1) % _WORD_BITS & 1 == 1


def _places(down: bytes, across: bytes, width: i64) -> tuple[vec[i64], vec[i64]]:
    """For each byte in `down`, a row with the bits of its places in `across`. The first result
    says where in the second a byte's row starts."""
    starts, size = vec[i64]([0] * 256), width
    for index in range(i64(len(down))):
        if starts[i64(down[index])] == 0:
            starts[i64(down[index])] = size
            size += width
    places = vec[i64]([0] * size)
    for index in range(i64(len(across))):
        places[starts[i64(across[index])] + index // _WORD_BITS] |= i64(1) << index % _WORD_BITS
    return starts, places


def _matches(first: bytes, second: bytes) -> list[Match]:
    """The last match first. Among equally long subsequences, it picks the one Redis does."""
    table = _Table(first, second, True)
    matches: list[Match] = []
    row, column = len(first), len(second)
    while row and column:
        length = 0
        while row and column and first[row - 1] == second[column - 1]:
            row, column, length = row - 1, column - 1, length + 1
        if length:
            matches.append((row, column, length))
        elif table.is_set(row, column):
            column -= 1
        else:
            row -= 1
    return matches
