"""LCS, a whole row of the table at a time (Hyyrö, "Bit-parallel LCS-length computation
revisited"). The work is in operations on large integers, so compiling it would gain little."""

from collections import deque
from collections.abc import Iterator

from slotwise.node.commands.arguments import as_int, syntax_error
from slotwise.node.commands.keyspec import Keys
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.wire.errors import CommandError

family = Family("string")

# The limit is on the table that Redis would allocate. Ours has a bit for each cell.
_CELL_BYTES = 4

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
    if (len(first) + 1) * (len(second) + 1) * _CELL_BYTES > client.engine.bulk_limit:
        raise CommandError(
            "ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len"
        )
    if b"len" in flags:
        client.reply.integer(_length(*sorted((first, second), key=len)))
        return
    matches = _matches(first, second) if first and second else []
    if b"idx" not in flags:
        client.reply.bulk(b"".join(first[at : at + length] for at, _, length in reversed(matches)))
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
    flags, shortest = set(), 0
    words = iter(args)
    for word in words:
        if word.lower() in (b"len", b"idx", b"withmatchlen"):
            flags.add(word.lower())
        elif word.lower() == b"minmatchlen" and (value := next(words, None)) is not None:
            shortest = as_int(value)
        else:
            raise syntax_error()
    if flags >= {b"len", b"idx"}:
        raise CommandError("ERR If you want both the length and indexes, please just use IDX.")
    return flags, shortest


def _rows(down: bytes, across: bytes) -> Iterator[int]:
    """A row for each prefix of `down`, the empty one first. Bit j is clear if taking in
    `across[j]` lengthens the common subsequence."""
    backwards = across[::-1]
    places = {
        byte: int(b"0" + backwards.translate(b"0" * byte + b"1" + b"0" * (255 - byte)), 2)
        for byte in set(down)
    }
    row = full = (1 << len(across)) - 1
    yield row
    for byte in down:
        matched = row & places[byte]
        row = (row + matched | row - matched) & full
        yield row


def _length(down: bytes, across: bytes) -> int:
    return len(across) - deque(_rows(down, across), maxlen=1)[0].bit_count()


def _matches(first: bytes, second: bytes) -> list[Match]:
    """The last match first. Among equally long subsequences, it picks the one Redis does."""
    width = (len(second) + 7) // 8
    table = bytearray()
    for bits in _rows(first, second):
        table += bits.to_bytes(width, "little")
    matches: list[Match] = []
    row, column = len(first), len(second)
    while row and column:
        length = 0
        while row and column and first[row - 1] == second[column - 1]:
            row, column, length = row - 1, column - 1, length + 1
        if length:
            matches.append((row, column, length))
        elif table[row * width + (column - 1) // 8] >> (column - 1) % 8 & 1:
            column -= 1
        else:
            row -= 1
    return matches
