"""INFO's facts and the map in Prometheus's text format."""

from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

from slotwise.cluster.map import ClusterMap
from slotwise.node.engine.interfaces import InfoSections
from slotwise.node.engine.stats import Timings
from slotwise.node.metrics.records import parse_record

_PREFIX = "slotwise_"
# Words that INFO uses for yes and no.
_FLAGS = {"ok": 1, "up": 1, "master": 1, "err": 0, "down": 0, "slave": 0}

# By section: a metric's name, then INFO's field. A name that ends in `_total` is a counter.
_FIELDS = {
    "server": {"uptime_seconds": "uptime_in_seconds"},
    "clients": {
        "connected_clients": "connected_clients",
        "max_clients": "maxclients",
        "blocked_clients": "blocked_clients",
        "pubsub_clients": "pubsub_clients",
        "proxy_held_requests": "proxy_held_requests",
    },
    "memory": {
        "memory_used_bytes": "used_memory",
        "memory_resident_bytes": "used_memory_rss",
        "memory_max_bytes": "maxmemory",
    },
    "persistence": {
        "loading": "loading",
        "log_write_ok": "aof_last_write_status",
        "log_compaction_ok": "aof_last_bgrewrite_status",
        "log_compactions_total": "aof_rewrites",
        "log_size_bytes": "aof_current_size",
        "log_unsynced_bytes": "aof_buffer_length",
    },
    "stats": {
        "connections_received_total": "total_connections_received",
        "connections_rejected_total": "rejected_connections",
        "commands_processed_total": "total_commands_processed",
        "net_input_bytes_total": "total_net_input_bytes",
        "net_output_bytes_total": "total_net_output_bytes",
        "keyspace_hits_total": "keyspace_hits",
        "keyspace_misses_total": "keyspace_misses",
        "expired_keys_total": "expired_keys",
        "evicted_keys_total": "evicted_keys",
        "failed_logins_total": "acl_access_denied_auth",
        "cross_shard_requests_total": "cross_shard_requests",
        "cross_shard_commits_total": "cross_shard_commits",
        "cross_shard_retries_total": "cross_shard_retries",
        "cross_shard_prepared": "cross_shard_prepared",
        "proxy_retried_requests_total": "proxy_retried_requests",
    },
    "replication": {
        "is_primary": "role",
        "shard_term": "shard_term",
        "in_sync_replicas": "in_sync_replicas",
        "primary_link_up": "master_link_status",
        "log_offset_bytes": "master_repl_offset",
        "committed_offset_bytes": "committed_offset",
    },
    "cpu": {"cpu_user_seconds_total": "used_cpu_user", "cpu_system_seconds_total": "used_cpu_sys"},
}
# Every other bucket of a `Timings`, from 4 µs to 17 s.
_BUCKETS = range(2, 25, 2)

Labels = tuple[tuple[str, str], ...]


class Sample(NamedTuple):
    name: str
    summary: str
    value: float
    labels: Labels = ()
    # Only in a histogram.
    suffix: str = ""


def exposition(
    sections: InfoSections, cluster: ClusterMap | None, is_ready: bool, more: Iterable[Sample] = ()
) -> str:
    samples = [
        Sample("ready", "Whether /ready succeeds.", is_ready),
        *_plain(sections),
        *_commands(sections),
        *_databases(sections),
        *_replicas(sections),
        *(_map(cluster) if cluster else ()),
        *more,
    ]
    families: dict[str, list[str]] = {}
    for name, summary, value, labels, suffix in samples:
        kind = "histogram" if suffix else "counter" if name.endswith("_total") else "gauge"
        head = [f"# HELP {_PREFIX}{name} {summary}", f"# TYPE {_PREFIX}{name} {kind}"]
        series = f"{_PREFIX}{name}{suffix}{_labels(labels)}"
        families.setdefault(name, head).append(f"{series} {float(value)}")
    return "\n".join(line for lines in families.values() for line in lines)


def histogram(name: str, summary: str, timings: Timings, labels: Labels = ()) -> Iterator[Sample]:
    counts = list(accumulate(map(int, timings.histogram)))
    buckets = {str(2**index / 1e6): counts[index] for index in _BUCKETS} | {"+Inf": counts[-1]}
    for bound, count in buckets.items():
        yield Sample(name, summary, count, (*labels, ("le", bound)), "_bucket")
    yield Sample(name, summary, max(0.0, timings.seconds), labels, "_sum")
    yield Sample(name, summary, counts[-1], labels, "_count")


def _labels(labels: Labels) -> str:
    pairs = ",".join(f'{name}="{_escaped(value)}"' for name, value in labels)
    return f"{{{pairs}}}" if pairs else ""


def _escaped(value: str) -> str:
    """A script chooses its error's code, which may be any bytes."""
    return value.encode("unicode_escape").decode().replace("\\", "\\\\").replace('"', '\\"')


def _plain(sections: InfoSections) -> Iterator[Sample]:
    for section, fields in _FIELDS.items():
        for name, field in fields.items():
            if (value := sections.get(section, {}).get(field)) is not None:
                number = _FLAGS[value] if value in _FLAGS else float(str(value))
                yield Sample(name, f"INFO's {field}.", number)


def _records(
    sections: InfoSections, section: str, prefix: str
) -> Iterator[tuple[str, dict[str, str]]]:
    """Of fields such as `db0:keys=3,expires=1`, by what follows the prefix."""
    for field, value in sections.get(section, {}).items():
        if field.startswith(prefix) and "=" in str(value):
            yield field.removeprefix(prefix), parse_record(str(value))


def _commands(sections: InfoSections) -> Iterator[Sample]:
    for command, record in _records(sections, "commandstats", "cmdstat_"):
        labels = (("command", command),)
        yield Sample("command_calls_total", "Calls of a command.", int(record["calls"]), labels)
        seconds = int(record["usec"]) / 1e6
        yield Sample("command_seconds_total", "Time spent running it.", seconds, labels)
        errors = int(record["failed_calls"]) + int(record["rejected_calls"])
        yield Sample("command_errors_total", "Calls that failed or were refused.", errors, labels)
    for code, record in _records(sections, "errorstats", "errorstat_"):
        yield Sample("errors_total", "Error replies.", int(record["count"]), (("code", code),))


def _databases(sections: InfoSections) -> Iterator[Sample]:
    for index, record in _records(sections, "keyspace", "db"):
        labels = (("db", index),)
        yield Sample("keys", "Keys in a database.", int(record["keys"]), labels)
        yield Sample("expiring_keys", "Keys with an expiry time.", int(record["expires"]), labels)


def _replicas(sections: InfoSections) -> Iterator[Sample]:
    for _, record in _records(sections, "replication", "slave"):
        lag = int(str(sections["replication"]["master_repl_offset"])) - int(record["offset"])
        labels = (("replica", f"{record['ip']}:{record['port']}"),)
        yield Sample("replica_lag_bytes", "Log that a replica lacks.", max(0, lag), labels)


def _map(cluster: ClusterMap) -> Iterator[Sample]:
    shards = cluster.shards
    failed = {member.id for member in cluster.members.values() if member.failed}
    served = sum(shard.slot_count for shard in shards if cluster.is_up(shard))
    behind = sum(len(set(shard.replicas) - set(shard.in_sync)) for shard in shards)
    for name, summary, value in (
        ("epoch", "Changes to the map.", cluster.epoch),
        ("shards", "Shards in the map.", len(shards)),
        ("slots_served", "Slots whose primary is up, of 16384.", served),
        ("moves", "Slot moves under way.", len(cluster.moves)),
        ("nodes", "Nodes in the map.", len(cluster.members)),
        ("nodes_failed", "Nodes that are marked failed.", len(failed)),
        ("replicas_out_of_sync", "Replicas that could not take over.", behind),
        ("voters", "Nodes that vote on the map.", len(cluster.voters)),
        ("voters_failed", "Voters that are marked failed.", len(failed & set(cluster.voters))),
    ):
        yield Sample(f"cluster_{name}", summary, value)
