"""Reduces the keys of a request to a pattern, with a hash tag that would keep them on one shard.

A key is read as parts between colons, and a part with a digit as an id.
"""

import re
from itertools import takewhile

_DIGIT = re.compile(rb"\d")
_TAG = re.compile(rb"\{[^}]+\}")


def pattern_of(keys: list[bytes]) -> tuple[tuple[bytes, ...], tuple[bytes, ...]]:
    """The keys with `*` for their ids; and the same with the tag, or nothing if no tag suits."""
    split = [key.split(b":") for key in keys]
    patterns = _distinct([list(map(_general, parts)) for parts in split])
    if len(keys) < 2 or any(map(_TAG.search, keys)):
        return patterns, ()
    return patterns, _with_shared_id(split) or _with_shared_prefix(split)


def _with_shared_id(split: list[list[bytes]]) -> tuple[bytes, ...]:
    for shared in filter(_DIGIT.search, split[0]):
        if all(shared in parts for parts in split):
            return _distinct(
                [
                    [b"{*}" if part == shared else _general(part) for part in parts]
                    for parts in split
                ]
            )
    return ()


def _with_shared_prefix(split: list[list[bytes]]) -> tuple[bytes, ...]:
    """Only if one key has no id. That key ties all such requests to one shard in any case, whereas
    a tag on `user:1` and `user:2` would put every user there."""
    columns = zip(*split, strict=False)
    prefix = [parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, columns)]
    if not any(prefix) or all(any(map(_DIGIT.search, parts)) for parts in split):
        return ()
    tag = b"{%b}" % b":".join(prefix)
    return _distinct([[tag, *map(_general, parts[len(prefix) :])] for parts in split])


def _general(part: bytes) -> bytes:
    if not _DIGIT.search(part):
        return part
    return b"{" * part.startswith(b"{") + b"*" + b"}" * part.endswith(b"}")


def _distinct(keys: list[list[bytes]]) -> tuple[bytes, ...]:
    return tuple(sorted({b":".join(parts) for parts in keys}))
