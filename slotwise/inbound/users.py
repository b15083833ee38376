"""Copies ACL users."""

from redis.exceptions import ResponseError

from slotwise.inbound.source import Source
from slotwise.node.rdb.format import quoted
from slotwise.primaries import Primaries, TransferError


def copy_users(source: Source, primaries: Primaries, replace: bool, dry_run: bool) -> None:
    with source.connected(next(iter(source.layout()))) as server:
        lines = server.checked(server.ask(b"ACL", b"LIST"))
    users = {}
    for line in lines:
        # A selector has spaces in its brackets. ACL SETUSER joins such words again.
        _, name, *rules = line.split(b" ")
        # Valkey's word for what every user has here. A rule that limits databases is refused.
        users[name] = tuple(rule for rule in rules if rule != b"alldbs")
    set_users(users, primaries, "imported", replace, dry_run)


def set_users(
    users: dict[bytes, tuple[bytes, ...]],
    primaries: Primaries,
    verb: str,
    replace: bool,
    dry_run: bool,
) -> None:
    """The user that the command logs in as stays as it is, or the command would lock itself out."""
    target = primaries.server(primaries.entry)
    existing = target.checked(target.ask(b"ACL", b"USERS"))
    copied = 0
    for name, rules in users.items():
        if name == primaries.user.encode():
            print(f"Not {verb}: the user {quoted(name)}, as whom this command logs in.")
        elif name in existing and not replace:
            print(f"The user {quoted(name)} existed and was kept. --replace overwrites it.")
        else:
            reply = None if dry_run else target.ask(b"ACL", b"SETUSER", name, b"reset", *rules)
            if isinstance(reply, ResponseError):
                raise TransferError(f"{target.name} refuses the user {quoted(name)}: {reply}")
            copied += 1
    print(f"Users {'to import' if dry_run else verb}: {copied:,}.", flush=True)
