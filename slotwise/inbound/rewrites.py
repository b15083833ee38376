"""Rewrites the commands that Redis gives its replicas in a form that it would refuse a client."""

from slotwise.node.handlers.data.stream_producers import content_hash

# It fails if the entry has been trimmed, or if the target still knows an id that the source has
# forgotten. The stream's entries are right all the same.
MAY_FAIL = b"XIDMPRECORD"

_FLAGS = {b"NOMKSTREAM", b"KEEPREF", b"DELREF", b"ACKED"}
_WIDTHS = {b"MAXLEN": 2, b"MINID": 2, b"LIMIT": 2, b"IDMPAUTO": 2, b"IDMP": 3}


def stream_commands(args: list[bytes]) -> list[list[bytes]]:
    """For XADD and XTRIM. An exact trim may come with LIMIT, and IDMP with an explicit id."""
    kept, position = args[:2], 2
    idempotence: list[bytes] = []
    while position < len(args) and ((word := args[position].upper()) in _FLAGS or word in _WIDTHS):
        has_sign = word in (b"MAXLEN", b"MINID") and args[position + 1] in (b"=", b"~")
        option = args[position : position + _WIDTHS.get(word, 1) + has_sign]
        position += len(option)
        if word.startswith(b"IDMP"):
            idempotence = option[1:]
        elif word != b"LIMIT" or b"~" in kept[2:]:
            kept += option
    if not idempotence:
        return [kept + args[position:]]
    entry_id, *fields = args[position:]
    # A repeated request added nothing.
    if entry_id == b"*":
        return []
    producer, name = [*idempotence, content_hash(fields)][:2]
    return [[*kept, entry_id, *fields], [MAY_FAIL, args[1], producer, name, entry_id]]


def repeatable(name: bytes, args: list[bytes]) -> list[bytes]:
    """For FUNCTION and SCRIPT, which come from each shard, and again after a restart."""
    action = name, args[1].upper()
    if action == (b"FUNCTION", b"LOAD"):
        return [*action, b"REPLACE", args[-1]]
    if action == (b"FUNCTION", b"RESTORE") and args[-1].upper() != b"FLUSH":
        return [*action, args[2], b"REPLACE"]
    return args
