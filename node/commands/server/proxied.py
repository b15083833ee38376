"""PROXY: what a proxy asks of a node on its clients' behalf.

A proxy's connection acts as the client's user, so these need no permission of their own.
"""

from node.clustering.topology import Topology
from node.commands import table
from node.commands.arguments import syntax_error
from node.commands.data.databases import as_database
from node.commands.data.marks import TRAITS, family, require_login
from node.commands.server.cross_shard import set_reach
from node.commands.server.help import declare_help
from node.engine.client import LOCAL, WHOLE, Client
from node.scripting.cache import ScriptCache
from node.wire.errors import CommandError

declare_help(family, "proxy")


@family.command(
    "proxy|ready",
    2,
    TRAITS.replace("loading ", ""),
    summary="Fail while the node is loading, and so does not yet know all its users.",
)
def ready(client: Client, args: list[bytes]) -> None:
    client.reply.ok()


@family.command(
    "proxy|attach <SHARED | PRIVATE> database",
    4,
    TRAITS,
    summary="Make this a proxy's connection, for many clients at once or for one.",
)
def attach(client: Client, args: list[bytes]) -> None:
    require_login(client)
    if args[2].lower() not in (b"shared", b"private"):
        raise syntax_error()
    db = as_database(client, args[3])
    if db is not client.db and db.index != 0:
        _require_permission(client, [b"select", args[3]])
    client.db = db
    client.proxied = True
    set_reach(client, LOCAL if args[2].lower() == b"shared" else WHOLE)
    client.reply.ok()


@family.command(
    "proxy|check command [value ...]",
    -3,
    TRAITS,
    summary="Fail as the command would if the user may not run it.",
)
def check(client: Client, args: list[bytes]) -> None:
    require_login(client)
    _require_permission(client, args[2:])
    client.reply.ok()


@family.command(
    "proxy|script script",
    3,
    "noscript no_multi no_auth stale may_replicate skip_monitor",
    summary="Cache a script as EVAL does, if the user could load it in any way.",
)
def script(client: Client, args: list[bytes]) -> None:
    require_login(client)
    source, cache = args[2], client.engine.part(ScriptCache)
    ways = [[b"eval", source, b"0"], [b"eval_ro", source, b"0"], [b"script", b"load", source]]
    if not any(client.engine.dispatcher.permits(client, table.lookup(way), way) for way in ways):
        raise CommandError("NOPERM This user has no permissions to load scripts")
    if source not in cache.by_source:
        cache.load_evictable(client, source, [])
    client.reply.ok()


@family.command(
    "proxy|epoch",
    2,
    f"{TRAITS} while_subscribed nondeterministic_output",
    summary="The epoch of the map that this node goes by, or -1.",
)
def epoch(client: Client, args: list[bytes]) -> None:
    require_login(client)
    cluster = client.engine.part(Topology).map
    client.reply.integer(cluster.epoch if cluster else -1)


def _require_permission(client: Client, args: list[bytes]) -> None:
    command, dispatcher = table.lookup(args), client.engine.dispatcher
    if not command.takes(len(args)):
        raise table.wrong_arity(command.name)
    if not dispatcher.permits(client, command, args):
        dispatcher.admit(client, command, args)
