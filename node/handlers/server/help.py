"""The HELP subcommand that every container has, written from the table."""

from slotwise.node.commands.routing import ViaProxy
from slotwise.node.commands.table import Family, named
from slotwise.node.engine.client import Client
from slotwise.node.wire.errors import CommandError, text


def declare_help(family: Family, container: str) -> None:
    @family.command(
        f"{container}|help",
        2,
        "loading stale",
        summary="List the subcommands.",
        via_proxy=ViaProxy.LOCAL,
    )
    def help_(client: Client, args: list[bytes]) -> None:
        parent = named(container.encode())
        assert parent is not None
        lines = [f"{container.upper()} <subcommand> [<arg> [value] [opt] ...]. Subcommands are:"]
        for name, command in sorted(parent.subcommands.items()):
            lines += [
                f"{name.decode().upper()} {command.syntax}".rstrip(),
                f"    {command.summary}",
            ]
        client.reply.array(len(lines))
        for line in lines:
            client.reply.status(line.encode())


def subcommand_error(args: list[bytes]) -> CommandError:
    return CommandError(
        f"ERR unknown subcommand or wrong number of arguments for '{text(args[1][:128])}'. "
        f"Try {text(args[0]).upper()} HELP."
    )
