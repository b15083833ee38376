"""Settings of the process and its connections."""

from slotwise.node.config.kinds import (
    Choice,
    DirectoryPath,
    Integer,
    Memory,
    Octal,
    Text,
    Words,
    YesNo,
)
from slotwise.node.config.settings import Setting

# What `bind` calls every interface, and the address at which this machine then reaches it.
WILDCARD_LOOPBACKS = {"*": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::*": "::1", "::": "::1"}

PORT = Setting("port", Integer(0, 65535), "6379", "The port for clients.", mutable=False)
BIND = Setting(
    "bind",
    Words(),
    "127.0.0.1 -::1",
    "The addresses to listen on. One with a leading `-` may be missing.",
    mutable=False,
)
UNIXSOCKET = Setting("unixsocket", Text(), "", "A Unix socket to listen on too.", mutable=False)
UNIXSOCKETPERM = Setting(
    "unixsocketperm",
    Octal(0, 0o777),
    "0",
    "Its permissions in octal, or 0 to leave them to the umask.",
    mutable=False,
)
PIDFILE = Setting("pidfile", Text(), "", "A file that holds the process ID.", mutable=False)
DIR = Setting("dir", DirectoryPath(), ".", "Where data is kept.", mutable=False)
DATABASES = Setting("databases", Integer(1, 1024), "16", "How many databases.", mutable=False)
CLUSTER_ENABLED = Setting(
    "cluster-enabled", YesNo(), "no", "Whether the node is part of a cluster.", mutable=False
)
LOGFILE = Setting("logfile", Text(), "", "A file to log to, or empty for stdout.", mutable=False)
LOGLEVEL = Setting(
    "loglevel",
    Choice("debug", "verbose", "notice", "warning", "nothing"),
    "notice",
    "How much is logged.",
)
SUPERVISED = Setting(
    "supervised",
    Choice("upstart", "systemd", "auto", "no"),
    "no",
    "Whether systemd is told of readiness. `auto` tells it if it asks; upstart is never told.",
    mutable=False,
)
TCP_KEEPALIVE = Setting(
    "tcp-keepalive",
    Integer(0, 2**31 - 1),
    "300",
    "Idle seconds after which a new client's connection is probed, or 0. A dead one is closed"
    " after twice that.",
)
MEMORY_LIMIT = Setting(
    "memory-limit",
    Memory(),
    "0",
    "The memory that the whole process may take, or 0 for its cgroup's limit. Unless they are"
    " given, `maxmemory` and the limits of buffers follow from it.",
    mutable=False,
)
MAXCLIENTS = Setting("maxclients", Integer(1), "10000", "How many clients may be connected.")
HOLD_EXPIRY = Setting(
    "hold-expiry",
    YesNo(),
    "no",
    "Whether keys and members outlive their expiry times. `slotwise import --follow` sets it.",
)
BULK_LIMIT = Setting(
    "proto-max-bulk-len", Memory(2**20), "512mb", "The size limit of an argument or a string."
)
QUERY_BUFFER_LIMIT = Setting(
    "client-query-buffer-limit",
    Memory(2**20),
    "1gb",
    "How much of a client's input may wait to run before it is disconnected.",
)
