"""Redis settings that Slotwise does not implement: most are ignored, a few are refused."""

from typing import Any

from slotwise.node.config.kinds import Integer, Kind, Memory, Text, Words, YesNo
from slotwise.node.config.settings import UNSUPPORTED, Setting

UNUSED_NOTE = "These Redis settings are unused here: "

# Each is `name[/alias]=default`. Any value is accepted, and has no effect.
_UNUSED = """
active-defrag-cycle-max=25 active-defrag-cycle-min=1 active-defrag-ignore-bytes=100mb
active-defrag-max-scan-fields=1000 active-defrag-threshold-lower=10
active-defrag-threshold-upper=100 active-expire-effort=1 activedefrag=no activerehashing=yes
always-show-logo=no aof-load-corrupt-tail-max-size=0 aof-rewrite-cpulist/aof_rewrite_cpulist=
aof-rewrite-incremental-fsync=yes aof-timestamp-enabled=no aof-use-rdb-preamble=yes
array-sparse-kmin=5
bgsave-cpulist/bgsave_cpulist= bio-cpulist/bio_cpulist=
cluster-allow-pubsubshard-when-down=yes cluster-allow-reads-when-down=no
cluster-allow-replica-migration=yes
cluster-compatibility-sample-ratio=0 cluster-config-file=nodes.conf
cluster-link-sendbuf-limit=0 cluster-migration-barrier=1 cluster-preferred-endpoint-type=ip
cluster-replica-validity-factor/cluster-slave-validity-factor=10 cluster-require-full-coverage=no
cluster-slot-migration-handoff-max-lag-bytes=1mb cluster-slot-migration-write-pause-timeout=10000
crash-log-enabled=yes crash-memcheck-enabled=yes daemonize=no
disable-thp=yes dynamic-hz=yes enable-module-command=no enable-protected-configs=no
hide-user-data-from-log=no hz=10 ignore-warnings= io-threads=1 io-threads-do-reads=no
jemalloc-bg-thread=yes lazyfree-lazy-eviction=no lazyfree-lazy-expire=no
lazyfree-lazy-server-del=no lazyfree-lazy-user-del=no lazyfree-lazy-user-flush=no
list-compress-depth=0 list-max-ziplist-entries=512 list-max-ziplist-value=64 loadmodule=
locale-collate= lookahead=16 lua-replicate-commands=yes masterauth= masteruser=
max-new-connections-per-cycle=10 max-new-tls-connections-per-cycle=1
maxmemory-eviction-tenacity=10 min-replicas-max-lag/min-slaves-max-lag=10
no-appendfsync-on-rewrite=no oom-score-adj= oom-score-adj-values= proc-title-template=
propagation-error-behavior=ignore rdb-del-sync-files=no rdb-key-save-delay=0
rdb-save-incremental-fsync=yes rdbchecksum=yes repl-backlog-size=1mb
repl-backlog-ttl=3600 repl-disable-tcp-nodelay=no repl-diskless-load=disabled
repl-diskless-sync=yes repl-diskless-sync-delay=5 repl-diskless-sync-max-replicas=0
repl-ping-replica-period/repl-ping-slave-period=10 repl-timeout=60
replica-announce-ip/slave-announce-ip= replica-announce-port/slave-announce-port=0
replica-announced=yes replica-full-sync-buffer-limit=0 replica-ignore-disk-write-errors=no
replica-ignore-maxmemory/slave-ignore-maxmemory=yes replica-lazy-flush/slave-lazy-flush=no
replica-priority/slave-priority=100 replica-read-only/slave-read-only=yes sanitize-dump-payload=
server-cpulist/server_cpulist= set-proc-title=yes shutdown-on-sigint=default
shutdown-on-sigterm=default shutdown-timeout=10 socket-mark-id=0
stream-idmp-duration=100 stream-idmp-maxsize=100
syslog-enabled=no syslog-facility=local0 syslog-ident=redis tcp-backlog=511
tls-session-cache-size=20480 tls-session-cache-timeout=300 tls-session-caching=yes
vset-force-single-threaded-execution=no
"""

# These guard data or access, so any value but the default is refused, for the reason given.
_REFUSED = {
    "the cluster assigns replicas; only `slotwise import` speaks Redis's replication protocol": (
        "replicaof/slaveof="
    ),
    "users log in by password, not by certificate": "tls-auth-clients-user=off",
    "Python's `ssl` cannot choose among the suites of TLS 1.3": "tls-ciphersuites=",
    "Slotwise cannot give this guarantee": """
        aof-load-truncated=yes bind-source-addr=
        cluster-replica-no-failover/cluster-slave-no-failover=no
        replica-serve-stale-data/slave-serve-stale-data=yes
        """,
}


class UnsupportedSetting(Setting[Any]):
    registry = UNSUPPORTED


class Fixed(Kind[str]):
    def __init__(self, value: str, reason: str) -> None:
        self._value = value
        self.reason = reason

    def parse(self, text: str) -> str:
        if text.lower() != self._value:
            raise ValueError(self.reason)
        return self._value


def _kind_like(default: str) -> Kind[Any]:
    if default in ("yes", "no"):
        return YesNo()
    if default.isdigit() and default != "0":
        return Memory() if int(default) >= 1024 else Integer()
    return Memory() if default[:1].isdigit() else Words()


def _declare(entries: str, refusal: str = "") -> None:
    for entry in entries.split():
        spellings, _, default = entry.partition("=")
        name, *aliases = spellings.split("/")
        kind = Fixed(default, refusal) if refusal else _kind_like(default)
        secret = name.endswith(("auth", "user", "pass"))
        UnsupportedSetting(name, kind, default, "", aliases=tuple(aliases), secret=secret)


# Read only to find the data that Redis has left under these names.
APPEND_DIRECTORY = UnsupportedSetting("appenddirname", Text(), "appendonlydir", "")
APPEND_FILE = UnsupportedSetting("appendfilename", Text(), "appendonly.aof", "")

_declare(_UNUSED)
for _reason, _entries in _REFUSED.items():
    _declare(_entries, _reason)
