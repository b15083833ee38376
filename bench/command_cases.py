"""A small and a large case of every data command, made from the grammar in the command table."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count

from slotwise.node.commands import table
from slotwise.node.commands.table import Command
from slotwise.node.handlers.server.grammar import (
    Keyword,
    Maybe,
    OneOf,
    Placeholder,
    Repeated,
    Sequence,
    Term,
    parse_syntax,
)
from slotwise.node.server import build  # noqa: F401  Fills the command table.

Words = list[object]


@dataclass(frozen=True)
class Size:
    name: str
    # Of a collection, and of a string.
    elements: int
    string_bytes: int
    # How often an argument that may be repeated is given.
    repeats: int
    # What a count asks for. With none, no option is given.
    count: int
    keys: int


SMALL = Size("small", elements=5, string_bytes=16, repeats=1, count=0, keys=6400)
# Past the sizes that Redis packs into one listpack.
LARGE = Size("large", elements=600, string_bytes=4096, repeats=10, count=100, keys=800)

_FAR_SECONDS = 4_000_000_000
_UNTIMED = {
    "migrate": "it needs another server",
    "restore-asking": "it is RESTORE",
    "pfdebug": "it is for debugging",
    "object|freq": "it needs an LFU policy",
    "xidmprecord": "it is for replicas",
}
_COUNTERS = {"numkeys", "numfields", "numids"}
_NEED_A_NUMBER = {"incr", "decr", "incrby", "decrby", "incrbyfloat", "increx"}
# The first key that they name must not exist, or the last.
_CREATE = {"setnx": 0, "msetnx": 0, "restore": 0, "renamenx": -1, "copy": -1}
_TYPES = {"sort": "list", "sort_ro": "list", "dump": "hash", "restore": "hash", "copy": "hash"}
# Options without which a command is refused or does nothing, and those that make a reply large.
_NEEDED = {"geopos", "geohash", "pfadd", "pfmerge", "bitfield", "bitfield_ro", "xcfgset"}
_ENLARGING = {"count", "integer", "COUNT", "WITHSCORES", "WITHVALUES", "WITHDIST"}
_CONSTANTS: dict[str, object] = {
    **dict.fromkeys(["cursor", "start"], 0),
    **dict.fromkeys(["database", "timeout", "integer"], 1),
    **dict.fromkeys(["seconds", "duration", "size"], 900),
    "milliseconds": 900_000,
    "unix-seconds": _FAR_SECONDS,
    "unix-milliseconds": _FAR_SECONDS * 1000,
    "offset": 3,
    "encoding": "u8",
    "score": 2.5,
    "float": 40.25,
    "min": "-inf",
    "lex-min": "-",
    "start-id": "-",
    "end-id": "+",
    "group-id": ">",
    "longitude": 13.4,
    "latitude": 38.1,
    "group": "group",
    "consumer": "consumer",
}
_EXCEPTIONS: dict[tuple[str, str], object] = {
    ("xclaim", "milliseconds"): 0,
    ("xautoclaim", "milliseconds"): 0,
    ("xsetid", "id"): 10**6,
    ("xread", "id"): 0,
    ("xadd", "id"): "*",
    ("xgroup|create", "group"): "another",
    ("xgroup|createconsumer", "consumer"): "another",
}


@dataclass(frozen=True)
class Case:
    name: str
    size: Size
    writes: bool
    kind: str
    words: Words
    # The places of the keys among the words, and of those that must exist.
    keys: list[int]
    existing: list[int]


def data_commands() -> list[Command]:
    flags = table.WRITE | table.READONLY
    commands = [each for each in table.ALL_COMMANDS if each.key_specs and each.flags & flags]
    return [each for each in commands if not (each.is_script() or each.name in _UNTIMED)]


def case_of(command: Command, size: Size) -> Case:
    terms = list(_leaves(parse_syntax(command.syntax), command, size))
    places = count(1)
    words: Words = [*command.name.split("|")]
    keys = [len(words) + at for at, term in enumerate(terms) if term == Placeholder("key")]
    for at, term in enumerate(terms):
        if isinstance(term, Keyword):
            words.append("KM" if term.word == "M" else term.word)
        elif term.name in _COUNTERS:
            counted = terms[at + 1]
            words.append(terms[at:].count(counted))
        else:
            words.append(_value(command, term.name, size, places))
    existing = keys.copy()
    if command.name in _CREATE:
        existing = [] if _CREATE[command.name] == 0 else keys[:-1]
    kind = "number" if command.name in _NEED_A_NUMBER else _TYPES.get(command.name, command.group)
    if command.name == "lcs":
        kind = "text"
    elif "member" in command.name and command.group == "generic":
        kind = "set"
    name = f"{command.name.upper().replace('|', ' ')}, {size.name}"
    return Case(name, size, bool(command.flags & table.WRITE), kind, words, keys, existing)


def filling(kind: str, size: Size, key: str, shift: int) -> list[Words]:
    """The requests that make a key for such a case. Keys with different shifts partly overlap."""
    numbers = range(1 + shift, 1 + shift + size.elements)

    def each(command: str, item: Callable[[int], Words]) -> list[Words]:
        return [[command, key, *(word for number in numbers for word in item(number))]]

    match kind:
        case "number":
            return [["SET", key, 1000]]
        case "text":
            return [["SET", key, " ".join(map(str, numbers[:30]))]]
        case "hash":
            return each("HSET", lambda number: [_member(number), number])
        case "list":
            return each("RPUSH", lambda number: [number])
        case "set":
            return each("SADD", lambda number: [_member(number)])
        case "hyperloglog":
            return each("PFADD", lambda number: [number])
        case "sorted-set":
            return each("ZADD", lambda number: [number, _member(number)])
        case "geo":
            return each("GEOADD", lambda n: [13 + n % 25 / 12, 38 + n // 25 / 12, _member(n)])
        case "array":
            return each("ARINSERT", lambda number: [number])
        case "stream":
            entries: list[Words] = [["XADD", key, n, "sensor", n] for n in numbers]
            read = ["XREADGROUP", "GROUP", "group", "consumer", "COUNT", size.elements // 2]
            return [*entries, ["XGROUP", "CREATE", key, "group", 0], [*read, "STREAMS", key, ">"]]
    return [["SET", key, "v" * size.string_bytes]]


def _leaves(terms: Iterable[Term], command: Command, size: Size) -> Iterator[Keyword | Placeholder]:
    for term in terms:
        match term:
            case Sequence(items):
                yield from _leaves(items, command, size)
            case OneOf(choices):
                yield from _leaves(choices[:1], command, size)
            case Repeated(item):
                yield from _leaves([item] * _times(command, size, item), command, size)
            case Maybe(item):
                if _wants_option(command, size, item, term == _first_option(command)):
                    yield from _leaves([item], command, size)
            case _:
                yield term


def _times(command: Command, size: Size, item: Term) -> int:
    if command.name in ("xread", "xreadgroup"):
        return 1
    # Commands of the other groups combine their keys, or choose among them.
    is_operand = item == Placeholder("key") and command.group not in ("string", "generic")
    return 2 if is_operand else size.repeats


def _first_option(command: Command) -> Term | None:
    return next((term for term in parse_syntax(command.syntax) if isinstance(term, Maybe)), None)


def _wants_option(command: Command, size: Size, item: Term, is_first: bool) -> bool:
    if command.name in _NEEDED and is_first:
        return True
    while isinstance(item, Sequence):
        item = item.items[0]
    word = item.word if isinstance(item, Keyword) else getattr(item, "name", "")
    return size.count > 0 and word in _ENLARGING


def _value(command: Command, name: str, size: Size, places: Iterator[int]) -> object:
    if (command.name, name) in _EXCEPTIONS:
        return _EXCEPTIONS[command.name, name]
    last = size.count or 3
    match name:
        case "member" | "field":
            return _member(next(places) + 2)
        case "element" | "index" | "id":
            return next(places)
        case "value":
            return "v" * (size.string_bytes if command.group == "string" else 8)
        case "end":
            return size.string_bytes - 1 if command.group == "string" else last
        case "count" | "max":
            return last
        case "lex-max":
            return f"[{_member(last)}"
        case "integer" if command.name == "zrandmember":
            return last
    # The keys and the payload of RESTORE are filled in later.
    return name if name in ("key", "payload") else _CONSTANTS[name]


def _member(number: int) -> str:
    return f"member:{number:04}"
