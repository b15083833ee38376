"""ACL denials: their error messages, ACL LOG and INFO's counters."""

from collections import Counter, deque
from dataclasses import dataclass
from itertools import islice

from slotwise.node.access.permissions import MissingRight
from slotwise.node.access.settings import ACLLOG_MAX_LEN
from slotwise.node.clients.inspection import describe
from slotwise.node.commands.table import Command
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import InfoSections, Service
from slotwise.node.wire.errors import text

# A denial is merged into an equal entry if that is among the latest few and this recent.
_GROUPED_ENTRIES = 10
_GROUPED_MS = 60_000
_KEPT_LENGTH = 1024

_COUNTERS = {"auth": "auth", "command": "cmd", "key": "key", "channel": "channel"}
_CHANGED_SINCE_QUEUED = (
    "NOPERM ACLs rules changed between the moment the transaction was accumulated and the EXEC"
    " call. This command is no longer allowed for the following reason: no permission to "
)
_SINCE_QUEUED = {
    "command": "execute the command or subcommand",
    "key": "touch the specified keys",
    "channel": "access one of the channels used as arguments",
}


@dataclass
class Denial:
    # The reason, context, object and user name.
    facts: tuple[str, str, str, str]
    number: int
    created: int
    updated: int = 0
    count: int = 0
    client: str = ""


class Denials(Service):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        # Latest first.
        self.entries: deque[Denial] = deque()
        self._counts: Counter[str] = Counter()
        self._next_number = 0

    def record(self, client: Client, reason: str, context: str, subject: str, user: str) -> None:
        self._counts[reason] += 1
        now = self.engine.space.now
        entry = self._entry((reason, context, subject[:_KEPT_LENGTH], user[:_KEPT_LENGTH]), now)
        entry.count += 1
        entry.updated = now
        entry.client = describe(client)
        self.entries.appendleft(entry)
        while len(self.entries) > self.engine.config[ACLLOG_MAX_LEN]:
            self.entries.pop()

    def explain(
        self,
        client: Client,
        command: Command,
        args: list[bytes],
        refusal: MissingRight,
        context: str,
    ) -> str:
        """Record a refusal, and return the error for it."""
        reason = refusal.reason
        if reason == "pattern":
            return f"ERR {detail(client.user, command, args, refusal)}"
        subject = command.name if reason == "command" else text(args[refusal.position])
        self.record(client, reason, context.replace("queue", "multi"), subject, client.user)
        if context == "multi":
            return _CHANGED_SINCE_QUEUED + _SINCE_QUEUED[reason]
        message = f"No permissions to access a {reason}"
        if reason == "command":
            message = detail(client.user, command, args, refusal)
        return f"ERR ACL failure in script: {message}" if context == "lua" else f"NOPERM {message}"

    def report(self, sections: InfoSections) -> None:
        for reason, suffix in _COUNTERS.items():
            sections["stats"][f"acl_access_denied_{suffix}"] = self._counts[reason]

    def reset_stats(self) -> None:
        self._counts.clear()

    def _entry(self, facts: tuple[str, str, str, str], now: int) -> Denial:
        for index, entry in enumerate(islice(self.entries, _GROUPED_ENTRIES)):
            if entry.facts == facts and now - entry.updated <= _GROUPED_MS:
                del self.entries[index]
                return entry
        self._next_number += 1
        return Denial(facts, self._next_number - 1, now)


def detail(user: str, command: Command, args: list[bytes], refusal: MissingRight) -> str:
    if refusal.reason == "command":
        return f"User {user} has no permissions to run the '{command.name}' command"
    subject = text(args[refusal.position])
    if refusal.reason == "pattern":
        return f"{subject.upper()} option of SORT denied due to insufficient ACL permissions."
    return f"User {user} has no permissions to access the '{subject}' {refusal.reason}"
