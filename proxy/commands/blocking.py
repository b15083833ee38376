"""Commands that may wait for long."""

from functools import partial

from slotwise.cluster.slots import key_slot
from slotwise.node.clients.inspection import is_blocked
from slotwise.node.commands import table
from slotwise.node.wire.numbers import parse_double, parse_int
from slotwise.proxy.multistep import (
    Steps,
    ask,
    check_permission,
    current_command,
    engine_of,
    here,
    multistep,
    request_to,
)
from slotwise.proxy.pool import Pool, shard_place
from slotwise.proxy.session import Session


@multistep("migrate")
def run_alone(session: Session, args: list[bytes]) -> Steps[bytes]:
    command = table.lookup(args)
    if command.name == "xread":
        args = yield from _with_last_ids(session, args, command.key_positions(args))
    request = engine_of(session).proxy_dispatcher.request_for(command, args)
    if command.flags & table.BLOCKING:
        current_command(session).counts_as_blocked = True
        request.renew = partial(_with_time_left, session.pool, session.pool.now, args)
    return (yield from ask(request))


@multistep("client|unblock")
def unblock(session: Session, args: list[bytes]) -> Steps[bytes]:
    """The node ends the wait, since only it knows whether it has just popped something."""
    yield from check_permission(session, args)
    other = session.engine.clients.get(parse_int(args[2]) or 0)
    if not isinstance(other, Session) or not is_blocked(other):
        return here(session, args)
    asked = current_command(other).asked
    via = asked[0].via if asked and asked[0].reply is None else None
    if via is None or not via.is_alive():
        return b":0\r\n"
    request = request_to(session, shard_place(via.stream.shard), [b"PROXY", b"UNBLOCK", *args[2:]])
    return (yield from ask(request))


def _with_time_left(pool: Pool, began: float, args: list[bytes]) -> list[bytes]:
    """Clients set their sockets' timeouts by the command's, so a retry must not prolong it."""
    words, spent = [arg.lower() for arg in args], pool.now - began
    if words[0].startswith(b"xread"):
        # The names after GROUP could be anything.
        if words[0] == b"xreadgroup" and b"group" in words:
            group = words.index(b"group")
            words[group + 1 : group + 3] = [b"", b""]
        options = words[: words.index(b"streams")] if b"streams" in words else []
        position = options.index(b"block") + 1 if b"block" in options else 0
        timeout = parse_int(args[position])
        left = b"%d" % max(1, timeout - spent * 1000) if timeout and timeout > 0 else None
    else:
        position = 1 if words[0].endswith(b"mpop") else len(args) - 1
        seconds = parse_double(args[position])
        left = b"%.3f" % max(0.001, seconds - spent) if seconds and seconds > 0 else None
    return args if left is None else [*args[:position], left, *args[position + 1 :]]


def _with_last_ids(session: Session, args: list[bytes], keys: list[int]) -> Steps[list[bytes]]:
    """Fix what `$` means now: asked again after a failover, it would skip what came between."""
    open_ended = [key for key in keys if args[key + len(keys)] == b"$"]
    if not open_ended:
        return args
    replies = yield [
        session.request([b"XINFO", b"STREAM", args[key]], key_slot(args[key])) for key in open_ended
    ]
    fixed = list(args)
    for key, reply in zip(open_ended, replies, strict=True):
        if reply.startswith(b"-ERR no such key"):
            fixed[key + len(keys)] = b"0-0"
        elif not reply.startswith(b"-"):
            fixed[key + len(keys)] = reply.partition(b"last-generated-id\r\n")[2].split(b"\r\n")[1]
    return fixed
