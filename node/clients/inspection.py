"""Helpers that describe a client for CLIENT LIST, and classify it."""

from slotwise.node.engine.client import Client, buffered_bytes
from slotwise.node.wire.errors import text
from slotwise.node.wire.interfaces import Duplex

# A Unix socket's peer has no name.
_LOCAL_PEERS = ("127.", "[::1]:", "[::ffff:127.", ":0")


def describe(client: Client) -> str:
    """The client's line in CLIENT LIST."""
    now, transaction, outlet = client.engine.space.now, client.transaction, client.outlet
    queued = 0 if transaction is None else transaction.size
    fields: dict[str, object] = {
        "id": client.id,
        "addr": outlet.peer,
        "laddr": outlet.local,
        "fd": outlet.descriptor if isinstance(outlet, Duplex) else -1,
        "name": text(client.name),
        "age": (now - client.created_at) // 1000,
        "idle": (now - client.active_at) // 1000,
        "flags": _flags(client),
        "db": client.db.index,
        "sub": 0,
        "psub": 0,
        "ssub": 0,
        "multi": -1 if transaction is None else len(transaction.requests),
        "watch": len(client.engine.watches.watched_by(client)),
        "qbuf": client.parser.buffered(),
        "qbuf-free": 0,
        "argv-mem": 0,
        "multi-mem": queued,
        "rbs": 0,
        "rbp": 0,
        "obl": client.reply.size(),
        "oll": 0,
        "omem": client.held_bytes + outlet.backlog,
        "tot-mem": buffered_bytes(client),
        "events": "rw" if outlet.backlog else "r",
        "cmd": "NULL" if client.last_command is None else client.last_command.name,
        "user": client.user,
        "redir": -1,
        "resp": 3 if client.reply.resp3 else 2,
        "lib-name": text(client.library_name),
        "lib-ver": text(client.library_version),
    }
    for service in client.engine.services:
        service.describe_client(client, fields)
    fields["flags"] = fields["flags"] or "N"
    return " ".join(f"{name}={value}" for name, value in fields.items())


def is_blocked(client: Client) -> bool:
    return client.wait is not None and client.wait.counts_as_blocked


def is_local(client: Client) -> bool:
    return client.outlet.peer.startswith(_LOCAL_PEERS)


def _flags(client: Client) -> str:
    letters = {
        "P": client.subscriptions > 0,
        "x": client.transaction is not None,
        "b": client.wait is not None,
        "c": client.closing,
        "r": client.reads_from_replica,
        "T": not client.touches_keys,
    }
    return "".join(letter for letter, applies in letters.items() if applies)
