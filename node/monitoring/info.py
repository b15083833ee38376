"""Builds INFO. These fields are a standalone node's; other services add to and override them."""

import os
import resource
import sys
from collections import defaultdict

from slotwise.node.clients.inspection import is_blocked
from slotwise.node.commands.table import ALL_COMMANDS
from slotwise.node.config.general import (
    BIND,
    CLUSTER_ENABLED,
    MAXCLIENTS,
    PORT,
    SUPERVISED,
    UNIXSOCKET,
)
from slotwise.node.config.settings import Config
from slotwise.node.engine.background_expiry import ExpiryStats
from slotwise.node.engine.engine import TICK_SECONDS, Engine
from slotwise.node.engine.interfaces import InfoSections, Service
from slotwise.node.engine.stats import Stats, Timings
from slotwise.node.monitoring.absent_features import ABSENT_FEATURES
from slotwise.node.monitoring.activity import Activity
from slotwise.node.monitoring.derived import add_derived_fields
from slotwise.node.network.tls.settings import TLS_PORT
from slotwise.node.process.service_manager import is_under_systemd
from slotwise.node.store.database import Database
from slotwise.node.wire.errors import encoded, text

REDIS_VERSION = "8.8.0"

_ORDER = (
    "server clients memory persistence stats replication cpu hotkeys modules commandstats"
    " errorstats latencystats cluster keyspace keysizes"
)
_ONLY_WHEN_ASKED = {"commandstats", "latencystats"}
_TTL_SAMPLE_SLOTS = 16
_ACTIVE_MILLISECONDS = 512
_LRU_CLOCK_PERIOD = 2**24


class ServerInfo(Service):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self.run_id = os.urandom(20).hex()
        engine.dispatcher.stats = Stats(engine.space)
        self._resets = 0
        self._started = engine.clock.steady()
        self._activity = Activity(engine)

    def tick(self) -> None:
        self._activity.sample()

    def reset_stats(self) -> None:
        engine, space = self.engine, self.engine.space
        self._resets += 1
        engine.dispatcher.stats = Stats(space)
        engine.bytes_received = engine.outbox.bytes_sent = engine.outbox.overflows = 0
        engine.outbox.writes, engine.outbox.commit_times = 0, Timings()
        engine.background_expiry.stats = ExpiryStats()
        space.hits = space.misses = space.expired_keys = space.expired_members = 0
        space.lazy_free.freed = 0
        self._activity = Activity(engine)

    def report(self, sections: InfoSections) -> None:
        for name, fields in self._basics().items():
            sections[name] = fields | sections[name]
        for name, fields in ABSENT_FEATURES.items():
            sections[name] |= fields

    def _basics(self) -> InfoSections:
        clustered = self.engine.config[CLUSTER_ENABLED]
        return {
            "server": self._server(clustered),
            "clients": _clients(self.engine),
            "persistence": _persistence(),
            "stats": self._activity.fields() | _counters(self.engine),
            "replication": self._replication(),
            "cpu": _cpu(),
            "commandstats": _command_stats(self.engine.dispatcher.stats),
            "errorstats": _error_stats(self.engine.dispatcher.stats),
            "cluster": {"cluster_enabled": clustered},
            "keyspace": _keyspace(self.engine),
        }

    def _server(self, clustered: bool) -> dict[str, object]:
        engine, system = self.engine, os.uname()
        uptime = int(engine.clock.steady() - self._started)
        return {
            "redis_version": REDIS_VERSION,
            "server_name": "slotwise",
            "redis_mode": "cluster" if clustered else "standalone",
            "os": f"{system.sysname} {system.release} {system.machine}",
            "arch_bits": sys.maxsize.bit_length() + 1,
            "monotonic_clock": "POSIX clock_gettime",
            "multiplexing_api": "epoll",
            "python_version": sys.version.split()[0],
            "compiled": not str(sys.modules[Engine.__module__].__file__).endswith(".py"),
            "process_id": os.getpid(),
            "process_supervised": (
                "systemd" if is_under_systemd(engine.config[SUPERVISED]) else "no"
            ),
            "run_id": self.run_id,
            "stats_resets": self._resets,
            "tcp_port": engine.config[PORT] or engine.config[TLS_PORT],
            "server_time_usec": int(engine.clock.wall() * 1e6),
            "uptime_in_seconds": uptime,
            "uptime_in_days": uptime // 86_400,
            "hz": round(1 / TICK_SECONDS),
            "configured_hz": round(1 / TICK_SECONDS),
            "lru_clock": int(engine.clock.wall()) % _LRU_CLOCK_PERIOD,
            "executable": sys.executable,
            "config_file": engine.config.path or "",
            **_listeners(engine.config),
        }

    def _replication(self) -> dict[str, object]:
        return {
            "role": "master",
            "connected_slaves": 0,
            "master_failover_state": "no-failover",
            "master_replid": self.run_id,
            "master_replid2": "0" * 40,
            "master_repl_offset": 0,
            "second_repl_offset": -1,
        }


def gather(engine: Engine) -> InfoSections:
    sections: InfoSections = defaultdict(dict, {name: {} for name in _ORDER.split()})
    for service in engine.services:
        service.report(sections)
    add_derived_fields(sections)
    return sections


def render(sections: InfoSections, asked: list[bytes]) -> bytes:
    """INFO's text for the sections that its arguments ask for."""
    names = {text(name).lower() for name in asked} or {"default"}
    if names & {"all", "everything"}:
        names |= sections.keys()
    if "default" in names:
        names |= sections.keys() - _ONLY_WHEN_ASKED
    return encoded(
        "\r\n".join(_section(name, sections[name]) for name in sections if name in names)
    )


def _section(name: str, fields: dict[str, object]) -> str:
    lines = [f"# {'CPU' if name == 'cpu' else name.capitalize()}"]
    for field, value in fields.items():
        lines.append(f"{field}:{int(value) if isinstance(value, bool) else value}")
    return "".join(line.replace("\r", " ").replace("\n", " ") + "\r\n" for line in lines)


def _listeners(config: Config) -> dict[str, str]:
    hosts = ",".join(f"bind={host}" for host in config[BIND])
    found = [
        (f"name=tcp,{hosts},port=", config[PORT]),
        ("name=unix,bind=", config[UNIXSOCKET]),
        (f"name=tls,{hosts},port=", config[TLS_PORT]),
    ]
    return {f"listener{index}": f"{kind}{at}" for index, (kind, at) in enumerate(found) if at}


def _clients(engine: Engine) -> dict[str, object]:
    clients = engine.clients.values()
    queues = engine.blocking.queues.values()
    lately = engine.space.now - _ACTIVE_MILLISECONDS
    return {
        "connected_clients": len(clients) - engine.carried,
        "cluster_connections": 0,
        "maxclients": engine.config[MAXCLIENTS],
        "client_recent_max_input_buffer": max(
            (client.parser.buffered() for client in clients), default=0
        ),
        "client_recent_max_output_buffer": max((client.unsent() for client in clients), default=0),
        "active_clients": sum(client.active_at >= lately for client in clients),
        "blocked_clients": sum(map(is_blocked, clients)),
        "clients_in_timeout_table": sum(map(engine.has_timeout, filter(is_blocked, clients))),
        "tracking_clients": 0,
        "pubsub_clients": 0,
        "total_blocking_keys": len(queues),
        "total_blocking_keys_on_nokey": sum(
            any(wait.unblock_on_nokey for wait in queue.values()) for queue in queues
        ),
    }


def _persistence() -> dict[str, object]:
    return {
        "loading": 0,
        "async_loading": 0,
        "rdb_bgsave_in_progress": 0,
        "rdb_last_load_keys_loaded": 0,
        "aof_enabled": 0,
        "aof_rewrite_in_progress": 0,
        "aof_rewrite_scheduled": 0,
    }


def _counters(engine: Engine) -> dict[str, object]:
    stats, space, expiry = engine.dispatcher.stats, engine.space, engine.background_expiry.stats
    return {
        "total_connections_received": stats.connections,
        "total_reads_processed": stats.reads,
        "total_writes_processed": engine.outbox.writes,
        "rejected_connections": stats.rejected_connections,
        "sync_full": stats.full_copies,
        "sync_partial_ok": stats.resumes,
        "sync_partial_err": stats.refused_resumes,
        "expired_keys": space.expired_keys,
        "expired_keys_active": expiry.keys,
        "expired_subkeys": space.expired_members,
        "expired_subkeys_active": expiry.members,
        "expired_time_cap_reached_count": expiry.full_steps,
        "expire_cycle_cpu_milliseconds": int(expiry.seconds * 1000),
        "keyspace_hits": space.hits,
        "keyspace_misses": space.misses,
        "cross_shard_requests": stats.cross_shard_requests,
        "total_error_replies": stats.error_replies,
        "client_query_buffer_limit_disconnections": stats.query_overflows,
        "client_output_buffer_limit_disconnections": engine.outbox.overflows,
    }


def _cpu() -> dict[str, object]:
    own = resource.getrusage(resource.RUSAGE_SELF)
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    thread = resource.getrusage(resource.RUSAGE_THREAD)
    return {
        "used_cpu_sys": f"{own.ru_stime:.6f}",
        "used_cpu_user": f"{own.ru_utime:.6f}",
        "used_cpu_sys_children": f"{children.ru_stime:.6f}",
        "used_cpu_user_children": f"{children.ru_utime:.6f}",
        "used_cpu_sys_main_thread": f"{thread.ru_stime:.6f}",
        "used_cpu_user_main_thread": f"{thread.ru_utime:.6f}",
    }


def _command_stats(stats: Stats) -> dict[str, object]:
    lines: dict[str, object] = {}
    for command, counts in zip(ALL_COMMANDS, stats.by_command, strict=False):
        if counts.calls or counts.rejected or counts.failed:
            usec = max(0, int(counts.seconds * 1e6))
            lines[f"cmdstat_{command.name}"] = (
                f"calls={counts.calls},usec={usec},usec_per_call={usec / (counts.calls or 1):.2f},"
                f"rejected_calls={counts.rejected},failed_calls={counts.failed}"
            )
    return lines


def _error_stats(stats: Stats) -> dict[str, object]:
    return {
        f"errorstat_{code.replace(':', '_')}": f"count={count}"
        for code, count in sorted(stats.errors.items())
    }


def _keyspace(engine: Engine) -> dict[str, object]:
    return {
        f"db{db.index}": f"keys={db.table.count},expires={db.table.expiring},"
        f"avg_ttl={_average_ttl(db)},subexpiry={len(db.table.member_deadlines.times)}"
        for db in engine.space.databases
        if db.table.count
    }


def _average_ttl(db: Database) -> int:
    """Estimated from one key in each of a few slots."""
    slots = db.table.occupied
    sample = slots[:: 1 + len(slots) // _TTL_SAMPLE_SLOTS] if db.table.expiring else []
    left = [slot.deadline(0) - db.space.now for slot in sample if slot.deadline(0) > db.space.now]
    return sum(left) // len(left) if left else 0
