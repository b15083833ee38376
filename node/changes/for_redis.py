"""Rewrites the logged commands that only Slotwise can replay as ones that Redis runs."""

from collections import defaultdict
from collections.abc import Callable
from itertools import takewhile
from typing import Final

from slotwise.node.rdb.format import STREAM_VERSION
from slotwise.node.rdb.payload import dump_value, restore_value
from slotwise.node.store.hash import Hash
from slotwise.node.store.value import Stored
from slotwise.node.wire.numbers import INT64_MAX

Commands = list[list[bytes]]


class MayFail(list[bytes]):
    """A command whose error leaves the data right."""


def for_redis(args: list[bytes]) -> Commands:
    rewrite = _REWRITES.get(args[0].upper())
    return [args] if rewrite is None else rewrite(args)


def restoring(key: bytes, deadline: bytes, value: Stored, options: list[bytes]) -> Commands:
    """It may change `value`. Redis and Valkey each refuse the other's payload of a hash with
    expiring fields, so the fields get their deadlines afterwards."""
    fields: dict[int, list[bytes]] = defaultdict(list)
    if isinstance(value, Hash) and value.deadlines is not None:
        for name, when in list(value.deadlines.times.items()):
            fields[when].append(name)
            value.set_deadline(name, 0)
    return [[b"RESTORE", key, deadline, dump_value(value, True), *options]] + [
        [b"HPEXPIREAT", key, b"%d" % when, b"FIELDS", b"%d" % len(names), *names]
        for when, names in fields.items()
    ]


def _restore(args: list[bytes]) -> Commands:
    """A payload is logged as it came, which may be from a later Redis than the target."""
    if int.from_bytes(args[3][-10:-8], "little") <= STREAM_VERSION:
        return [args]
    return restoring(args[1], args[2], restore_value(args[3], INT64_MAX), args[4:])


def _claim(args: list[bytes]) -> Commands:
    """It ends in `AT unix-milliseconds`, and may name no entry."""
    now, words = int(args[-1]), args[5:-2]
    ids = list(takewhile(lambda word: word[:1].isdigit(), words))
    options, time = [], now
    rest = iter(words[len(ids) :])
    for word in rest:
        if word.upper() in (b"IDLE", b"TIME"):
            value = int(next(rest))
            time = now - value if word.upper() == b"IDLE" else value
        else:
            options.append(word)
    options += [b"TIME", b"%d" % (time if 0 <= time < now else now)]
    # Before 7.2, a claim that takes nothing makes no consumer. No entry has the id 0-0.
    creation = [[b"XGROUP", b"CREATECONSUMER", *args[1:4]]]
    return creation * (not ids) + [[*args[:5], *(ids or [b"0-0"]), *options]] * bool(words)


def _read_group(args: list[bytes]) -> Commands:
    """It ends in `AT unix-milliseconds STREAMS key id`."""
    return [args[:-5] + args[-3:]]


# Redis expires hash fields itself. The members of other types go when their removals come.
_REWRITES: Final[dict[bytes, Callable[[list[bytes]], Commands]]] = {
    b"PEXPIREMEMBERAT": lambda args: [
        MayFail([b"HPEXPIREAT", args[1], args[3], b"FIELDS", b"1", args[2]])
    ],
    b"PERSISTMEMBER": lambda args: [MayFail([b"HPERSIST", args[1], b"FIELDS", b"1", args[2]])],
    b"RESTORE": _restore,
    b"XCLAIM": _claim,
    b"XREADGROUP": _read_group,
    # This only counts a repeated request. Redis may have forgotten the first, and add an entry.
    b"XADD": lambda args: [] if args[2] == b"IDMP" else [args],
    # Redis forgets producers' ids by its own clock, and so may still know this one.
    b"XIDMPRECORD": lambda args: [MayFail(args)],
    b"XCFGSET": lambda args: [] if args[2] == b"EXPIRE" else [args],
    b"PFDEBUG": lambda args: [],
}
