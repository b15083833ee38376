"""The guard that checks each request against its user's ACL rules."""

from collections.abc import Callable
from typing import Final

from slotwise.node.access.permissions import MissingRight, User
from slotwise.node.commands.table import NO_AUTH, Command, lookup, unknown_command
from slotwise.node.engine.client import Client
from slotwise.node.engine.interfaces import Guard
from slotwise.node.wire.errors import CommandError

NOT_AUTHENTICATED: Final = "NOAUTH Authentication required."
_NOBODY: Final = User("")


class AccessGuard(Guard):
    def __init__(
        self, explain: Callable[[Client, Command, list[bytes], MissingRight, str], str]
    ) -> None:
        """`explain` records a refusal in its context, and returns the error for it."""
        self.users: dict[str, User] = {}
        # Names of commands that nobody may run.
        self.disabled: set[str] = set()
        self._explain = explain

    def check(self, client: Client, command: Command, args: list[bytes]) -> None:
        if not client.authenticated and not command.flags & NO_AUTH:
            raise CommandError(NOT_AUTHENTICATED)
        self._enforce(client, command, args, "toplevel" if client.transaction is None else "queue")

    def check_nested(self, client: Client, command: Command, args: list[bytes]) -> None:
        caller = client.caller
        if caller is None:
            self._enforce(client, command, args, "multi")
        else:
            self._enforce(caller, command, args, "lua")

    def permits(self, client: Client, command: Command, args: list[bytes]) -> bool:
        return self._refusal(client.caller or client, command, args) is None

    def may_split(self, client: Client) -> bool:
        """Whether the right to each piece of a MULTI or a command implies that to the whole."""
        user = self.users.get(client.user, _NOBODY)
        if user.is_unrestricted:
            return True
        refusals = [user.refusal(lookup(args), args) for args in ([b"multi"], [b"exec"])]
        return len(user.selectors) == 1 and refusals == [None, None]

    def _refusal(self, client: Client, command: Command, args: list[bytes]) -> MissingRight | None:
        # Internal clients have id 0. Their commands were checked before they were logged or sent.
        if client.id == 0:
            return None
        user = self.users.get(client.user, _NOBODY)
        return None if user.is_unrestricted else user.refusal(command, args)

    def _enforce(self, client: Client, command: Command, args: list[bytes], context: str) -> None:
        if len(self.disabled) > 0 and command.name in self.disabled:
            raise unknown_command(args)
        refusal = self._refusal(client, command, args)
        if refusal is not None:
            raise CommandError(self._explain(client, command, args, refusal, context))
