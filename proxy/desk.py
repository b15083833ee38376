"""Decides what the proxy does with each command of the table."""

import importlib
import pkgutil

import slotwise.proxy.commands
from slotwise.node.access.settings import disabled_commands
from slotwise.node.commands import table
from slotwise.node.commands.table import Command
from slotwise.node.config.settings import Config
from slotwise.node.wire.errors import CommandError
from slotwise.proxy import front
from slotwise.proxy.commands import blocking, fan_out, topology
from slotwise.proxy.errands import RECIPES, Errand
from slotwise.proxy.session import Session

for _module in pkgutil.iter_modules(slotwise.proxy.commands.__path__, "slotwise.proxy.commands."):
    importlib.import_module(_module.name)

_RUN_HERE = {"ping", "echo", "quit", "multi", "client|reply"}
# Without keys, and any one primary's answer is the answer.
_FORWARD_HOME = {
    "publish",
    "pubsub|channels",
    "pubsub|numsub",
    "pubsub|numpat",
    "time",
    "lolwut",
    "module|list",
    "pfselftest",
    "function|list",
    "function|dump",
    "acl|getuser",
    "acl|list",
    "acl|users",
    "acl|whoami",
    "acl|cat",
    "acl|genpass",
    "acl|dryrun",
}


class CommandDesk(front.Desk):
    def __init__(self, config: Config) -> None:
        self._disabled = disabled_commands(config)

    def kind_of(self, command: Command) -> int:
        name = command.name
        if name in self._disabled:
            return front.REFUSE
        if name == "exec":
            return front.COMMIT
        if name in _RUN_HERE or name.endswith("|help"):
            return front.RUN_HERE
        if name in ("sort", "sort_ro") or (command.key_specs and command.flags & table.BLOCKING):
            return front.FORWARD_IF_PLAIN
        if name in RECIPES or (fan_out.applies_to(command) and not command.key_specs):
            return front.ERRAND
        if command.key_specs and command.group == "scripting":
            return front.FORWARD_SCRIPT
        return front.FORWARD if command.key_specs or name in _FORWARD_HOME else front.REFUSE

    def steps(self, session: Session, command: Command, args: list[bytes]) -> front.Steps:
        usual = blocking.run_alone if command.key_specs else fan_out.by_policy
        return RECIPES.get(command.name, usual)(session, args)

    def take(self, session: Session, command: Command, args: list[bytes]) -> None:
        session.engine.dispatcher.stats.commands += 1
        Errand(self.steps(session, command, args), not session.muted).start(session)

    def redirect(self, session: Session, command: Command, args: list[bytes]) -> None:
        topology.redirect(session.pool, session.listener, command, args)

    def check_queueable(self, command: Command) -> None:
        if command.name.endswith("subscribe") or command.name == "monitor":
            raise CommandError(
                f"ERR '{command.name}' is not available inside a transaction through the proxy"
            )
