"""Which commands the generated tests cover: all in the table but those named here."""

import os

import slotwise.node.handlers.catalogue  # noqa: F401
from slotwise.node.commands.table import ALL_COMMANDS

MEMBER_EXPIRY = """
    expiremember expirememberat pexpirememberat persistmember
    ttlmember pttlmember expiretimemember pexpiretimemember
"""

# A container's name stands for its subcommands too.
NOT_IN_REDIS = f"""
    {MEMBER_EXPIRY} snapshot proxy cluster|watchmap cluster|order
    hotkeys|profile movelog client|once client|whole-cluster txnlog streamlog
"""

NOT_THROUGH_THE_PROXY = "client|no-touch client|caching"

NOT_GENERATED = {
    "the generator wraps other requests in them": "multi exec discard",
    "they change how the connection is answered": """
        hello reset quit monitor client|reply client|tracking subscribe unsubscribe psubscribe
        punsubscribe ssubscribe sunsubscribe
    """,
    "they would stop, stall or lock out the test": """
        shutdown debug client|kill client|pause acl|setuser config|set config|rewrite
    """,
    "their outcome depends on work in the background": "save bgsave bgrewriteaof wait waitaof",
    "they act on other servers": "migrate failover replicaof slaveof sync replconf cluster",
    "a node is part of a cluster, or acts as one": "asking readonly readwrite",
    "Redis sends no reply when it fails in a pipeline": "auth",
    "they need a file": "acl|load acl|save",
    "they measure the server, and have tests of their own": "hotkeys",
    "it takes seconds": "pfselftest",
}


def is_named(command, names):
    return not {command.name, command.name.partition("|")[0]}.isdisjoint(names.split())


def _generated(but):
    names = " ".join([but, *NOT_GENERATED.values()])
    return [each for each in ALL_COMMANDS if each.handler and not is_named(each, names)]


def compared_commands():
    return _generated(but=NOT_IN_REDIS)


def writing_commands():
    """All that can change a key, with the readers of their families for company."""
    members = [each for each in ALL_COMMANDS if is_named(each, MEMBER_EXPIRY)]
    return [
        each
        for each in compared_commands() + members
        if each.key_specs or "keyspace" in each.categories
    ]


def seeds():
    """CONFORMANCE_SEEDS=first:end runs more of them."""
    return range(*map(int, os.environ.get("CONFORMANCE_SEEDS", "0:1").split(":")))
