"""Copies ACL users."""

from redis.exceptions import ResponseError

from slotwise.inbound.source import Source
from slotwise.node.rdb.format import quoted
from slotwise.primaries import Primaries, TransferError


def copy_users(source: Source, primaries: Primaries, replace: bool, dry_run: bool) -> None:
    """The user that the import logs in as stays as it is, or the import would lock itself out."""
    with source.connected(next(iter(source.layout()))) as server:
        lines = server.checked(server.ask(b"ACL", b"LIST"))
    target = primaries.server(primaries.entry)
    existing = target.checked(target.ask(b"ACL", b"USERS"))
    copied = 0
    for line in lines:
        # A selector has spaces in its brackets. ACL SETUSER joins such words again.
        _, name, *rules = line.split(b" ")
        # Valkey's word for what every user has here. A rule that limits databases is refused.
        rules = [rule for rule in rules if rule != b"alldbs"]
        if name == primaries.user.encode():
            print(f"Not imported: the user {quoted(name)}, as whom this import logs in.")
        elif name in existing and not replace:
            print(f"The user {quoted(name)} existed and was kept. --replace overwrites it.")
        else:
            reply = None if dry_run else target.ask(b"ACL", b"SETUSER", name, b"reset", *rules)
            if isinstance(reply, ResponseError):
                raise TransferError(f"{target.name} refuses the user {quoted(name)}: {reply}")
            copied += 1
    print(f"Users {'to import' if dry_run else 'imported'}: {copied:,}.", flush=True)
