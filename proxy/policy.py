"""Decides what the proxy does with each command of the table."""

from slotwise.node.access.settings import disabled_commands
from slotwise.node.commands import table
from slotwise.node.commands.routing import Span, ViaProxy
from slotwise.node.commands.table import Command
from slotwise.node.config.settings import Config
from slotwise.proxy import dispatch
from slotwise.proxy.commands import blocking, fan_out, topology
from slotwise.proxy.multistep import MULTISTEP_HANDLERS, MultistepCommand
from slotwise.proxy.session import Session


class CommandPolicy(dispatch.Policy):
    def __init__(self, config: Config) -> None:
        self._disabled = disabled_commands(config)

    def kind_of(self, command: Command) -> int:
        name = command.name
        if name in self._disabled:
            return dispatch.REFUSE
        if command.via_proxy is ViaProxy.COMMIT:
            return dispatch.COMMIT
        if command.via_proxy is ViaProxy.LOCAL:
            return dispatch.RUN_HERE
        if command.span is Span.KEY_PATTERNS or (
            command.key_specs and command.flags & table.BLOCKING
        ):
            return dispatch.FORWARD_IF_PLAIN
        if name in MULTISTEP_HANDLERS or (fan_out.applies_to(command) and not command.key_specs):
            return dispatch.MULTISTEP
        if command.is_script():
            return dispatch.FORWARD_SCRIPT
        return (
            dispatch.FORWARD
            if command.key_specs or command.via_proxy is ViaProxy.ANY_SHARD
            else dispatch.REFUSE
        )

    def steps(self, session: Session, command: Command, args: list[bytes]) -> dispatch.Steps:
        usual = blocking.run_alone if command.key_specs else fan_out.by_policy
        return MULTISTEP_HANDLERS.get(command.name, usual)(session, args)

    def take(self, session: Session, command: Command, args: list[bytes]) -> None:
        session.engine.dispatcher.stats.commands += 1
        MultistepCommand(self.steps(session, command, args), not session.muted).start(session)

    def redirect(self, session: Session, command: Command, args: list[bytes]) -> None:
        topology.redirect(session.pool, session.listener, command, args)
