"""A vocabulary of the smallest and largest arguments that commands take."""

from slotwise.node.rdb import format
from tests.conformance.vocabulary import INT64_MAX, WORDS

_TOP = 2**64 - 1

# Around each size at which some encoding changes.
_LENGTHS = [0, 31, 32, 63, 64, 126, 127, 255, 256, 4095, 4096, 16377, 16378, 16379, 16384, 65537]
_POWERS = [7, 12, 15, 31, 32, 46, 48, 53, 56, 60, 62, 63]
_INTEGERS = [sign * 2**power + off for power in _POWERS for sign in (1, -1) for off in (-1, 0)]
_INTEGERS += [0, 1, -1, *[INT64_MAX, INT64_MAX - 1, -INT64_MAX - 1] * 8]
_TIMES = [1, 2**31, 2**32, 2**46 - 1, (2**46 - 1) // 1000, 2**48, 2**62, 2**53]
_TIMES += [INT64_MAX, INT64_MAX // 1000, 0, -1]
_FLOATS = [0, "-0", "inf", "-inf", 5e-324, 2**53 + 1, 1.7976931348623157e308, -1.7e308, "1e4000"]
# A logged command must not mistake these for its options.
_OPTIONS = ["AT", "FIELDS", "STREAMS", "MAXLEN", "NX", "ABSTTL", "*", "$", ">"]
_STRINGS = [*_OPTIONS, "-0", "007", _TOP, b"\0", b"\xff", b"\xfa"]
_PARTS = [0, 1, 2**44, 2**56, 2**60, INT64_MAX, 2**63, _TOP - 1, _TOP]


def _string(random, step):
    length = random.choice(_LENGTHS)
    long = random.choice([b"x" * length, random.randbytes(length)])
    return random.choice([long, *map(random.choice, [_STRINGS, _INTEGERS, _FLOATS])])


def _entry_id(random, step):
    """The largest come late, as no entry can follow them."""
    return f"{random.choice(_PARTS[: 2 + step // 25])}-{random.choice(_PARTS)}"


_EXTREMES = {
    "value field member element consumer group producer idempotent-id": _string,
    "integer count index start end offset size": _INTEGERS,
    "float score": _FLOATS,
    "seconds milliseconds unix-seconds unix-milliseconds": _TIMES,
    "id start-id end-id group-id": _entry_id,
    "longitude": [-180, 180],
    "latitude": [-85.05112878, 85.05112878],
    "database": [0, 1, 15],
}


def _draw(source, random, step):
    return source(random, step) if callable(source) else random.choice(source)


def _mixed(name, usual):
    """The usual words keep requests meeting the same members, groups and entries."""
    for names, extreme in _EXTREMES.items():
        if name.split()[-1] in names.split():
            share = 0.15 if name == "group" else 0.5
            return lambda random, step: _draw(
                extreme if random.random() < share else usual, random, step
            )
    return usual


BOUNDARIES = {name: _mixed(name, usual) for name, usual in WORDS.items()}


def with_an_extreme(payload, random):
    """A DUMP payload with some bytes replaced by an extreme number, and its checksum mended."""
    number = random.choice([0, INT64_MAX, 2**63, _TOP])
    new, dropped = random.choice(
        [
            (bytes([format.LENGTH_64]) + number.to_bytes(8, "big"), 1),
            (number.to_bytes(8, "little"), 8),
            (bytes([random.choice([0, 1, 0x7F, 0xFF])]), 1),
        ]
    )
    body = bytearray(payload[:-10])
    place = random.randrange(len(body))
    body[place : place + dropped] = new
    sealed = bytes(body) + payload[-10:-8]
    return sealed + format.checksum(sealed).to_bytes(8, "little")
