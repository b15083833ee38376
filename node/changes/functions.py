"""Turns the changes to function libraries, which every shard logs, into one series."""

from hashlib import blake2b

from slotwise.node.rdb.payload import restore_functions
from slotwise.node.scripting.shebang import library_name


def digest_of(source: bytes) -> bytes:
    return blake2b(source, digest_size=12).digest()


class Functions:
    def __init__(self, libraries: dict[bytes, bytes]) -> None:
        # By name, the digests of those that the sink has. It is replaced, never changed.
        self.libraries = libraries

    def changed_by(self, args: list[bytes]) -> list[bytes] | None:
        """The command in a form that cannot fail at the sink, or None if it changes nothing."""
        before, action = self.libraries, args[1].upper()
        if action == b"LOAD":
            self.libraries = before | _digests([args[-1]])
            rest = [b"REPLACE", args[-1]]
        elif action == b"RESTORE":
            policy = b"FLUSH" if args[-1].upper() == b"FLUSH" else b"REPLACE"
            kept = {} if policy == b"FLUSH" else before
            self.libraries = kept | _digests(restore_functions(args[2]))
            rest = [args[2], policy]
        elif action == b"DELETE":
            self.libraries = {name: each for name, each in before.items() if name != args[2]}
            rest = [args[2]]
        else:
            self.libraries, rest = {}, []
        return None if self.libraries == before else [b"FUNCTION", action, *rest]


def _digests(sources: list[bytes]) -> dict[bytes, bytes]:
    return {library_name(source): digest_of(source) for source in sources}
