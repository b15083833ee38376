"""WATCH, and the transactions that the proxy cannot simply forward."""

from slotwise.cluster.slots import HOME_SLOT, key_slot
from slotwise.node.commands.table import Command
from slotwise.node.engine.client import WHOLE, Transaction
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.responses import ResponseSplitter
from slotwise.proxy import dispatch
from slotwise.proxy.commands.pubsub import QueuedSubscriptions
from slotwise.proxy.multistep import (
    OK,
    Refused,
    Steps,
    ask,
    checked,
    engine_of,
    error_reply,
    here,
    multistep,
)
from slotwise.proxy.session import Session

# The coordinating node runs these as part of the transaction. Other multistep commands run
# just after it.
_INSIDE = {"dbsize", "keys", "randomkey", "flushdb", "flushall", "swapdb", "unwatch"}
_INSIDE |= {"wait", "waitaof", "script|load", "script|exists"}
_INSIDE |= {"function|load", "function|delete", "function|flush", "function|restore"}
# These run in both places, as later commands of the transaction may depend on them.
_INSIDE_TOO = {"select", "script|flush"}
_OWN_STATE = {"client|reply", "client|caching"}


@multistep("watch")
def watch(session: Session, args: list[bytes]) -> Steps[bytes]:
    if session.transaction is not None:
        return here(session, args)
    request = session.request(args, key_slot(args[1]))
    request.reach, request.pinned = WHOLE, session.watching
    reply = yield from ask(request)
    if session.watching is None and reply == OK:
        session.watching = request.via
    # If the node has lost the client, so is the watch, and EXEC will fail as if a key had changed.
    return reply or OK


@multistep("unwatch")
def unwatch(session: Session, args: list[bytes]) -> Steps[bytes]:
    yield from _stop_watching(session)
    return OK


@multistep("discard")
def discard(session: Session, args: list[bytes]) -> Steps[bytes]:
    reply = checked(here(session, args))
    yield from _stop_watching(session)
    return reply


@multistep("exec")
def exec_(session: Session, args: list[bytes]) -> Steps[bytes]:
    transaction = session.transaction
    assert transaction is not None
    if transaction.failed:
        yield from _stop_watching(session)
        return here(session, args)
    session.transaction = None
    if not any(QueuedSubscriptions.takes(queued) for _, queued in transaction.requests):
        return b"".join((yield from _run(session, transaction)))
    subscriptions = QueuedSubscriptions(session)
    try:
        return (yield from _run_with_subscriptions(session, transaction, subscriptions))
    finally:
        subscriptions.end()


def _run(session: Session, transaction: Transaction) -> Steps[list[bytes]]:
    """Returns the reply's header, and if it ran, each command's reply."""
    reply = yield from _commit(session, transaction)
    if not reply.startswith(b"*") or reply.startswith(b"*-1"):
        return [reply or (b"_\r\n" if session.reply.resp3 else b"*-1\r\n")]
    header, _, items = reply.partition(b"\r\n")
    splitter = ResponseSplitter()
    splitter.feed(items)
    parts = [header + b"\r\n"]
    for command, queued in transaction.requests:
        part = splitter.next() or b""
        is_due = _runs_after(session, command) and not QueuedSubscriptions.takes(queued)
        if is_due and not part.startswith(b"-"):
            part = yield from _run_after(session, command, queued)
        parts.append(part)
    return parts


def _run_with_subscriptions(
    session: Session, transaction: Transaction, subscriptions: QueuedSubscriptions
) -> Steps[bytes]:
    requests = enumerate((args for _, args in transaction.requests), 1)
    taken = {place: args for place, args in requests if subscriptions.takes(args)}
    try:
        for args in taken.values():
            yield from subscriptions.begin(args)
    except Refused as refused:
        yield from _stop_watching(session)
        return b"-EXECABORT Transaction discarded because of: " + refused.reply[1:]
    parts = yield from _run(session, transaction)
    if len(parts) == 1:
        return parts[0]
    for place, args in taken.items():
        parts[place] = subscriptions.confirm(args)
    return b"".join(parts) + subscriptions.messages()


def _commit(session: Session, transaction: Transaction) -> Steps[bytes]:
    proxy_dispatcher = engine_of(session).proxy_dispatcher
    inside = Transaction()
    for command, args in transaction.requests:
        is_inside = not _runs_after(session, command) or command.name in _INSIDE_TOO
        inside.add(command, args if is_inside else [b"UNWATCH"])
    request = proxy_dispatcher.transaction_request(inside)
    request.pinned = session.watching
    reply = yield from ask(request)
    # Only an EXEC that ran has ended the watch. It may have selected another database.
    if session.watching is not None and not reply.startswith(b"*"):
        session.watching.close()
    session.watching = None
    session.version += 1
    return reply


def _runs_after(session: Session, command: Command) -> bool:
    kind = engine_of(session).proxy_dispatcher.kinds[command.index]
    is_multistep = kind == dispatch.MULTISTEP or command.name in _OWN_STATE
    return is_multistep and not _has_keys(command) and command.name not in _INSIDE


def _has_keys(command: Command) -> bool:
    return bool(command.key_specs) and command.group != "pubsub"


def _run_after(session: Session, command: Command, args: list[bytes]) -> Steps[bytes]:
    try:
        if command.name == "client|reply":
            raise CommandError("ERR CLIENT REPLY is not available inside a transaction")
        return (yield from engine_of(session).policy.steps(session, command, args))
    except (CommandError, Refused) as error:
        return error_reply(session, error)


def _stop_watching(session: Session) -> Steps[None]:
    if session.watching is not None:
        request = session.request([b"UNWATCH"], HOME_SLOT)
        request.pinned, session.watching = session.watching, None
        if (yield from ask(request)) != OK:
            request.pinned.close()
