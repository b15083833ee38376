"""INFO as one server would give it: the primaries' figures added up, and the proxy's own."""

import re
from collections import defaultdict
from typing import cast

from slotwise.node.engine.interfaces import InfoSections
from slotwise.node.engine.memory_limit import human_size
from slotwise.node.metrics.records import parse_record
from slotwise.node.monitoring.info import gather, render
from slotwise.node.wire.errors import text
from slotwise.node.wire.responses import decode
from slotwise.proxy.commands.fan_out import ask_each
from slotwise.proxy.multistep import Steps, checked, current_map, multistep, primaries, verbatim
from slotwise.proxy.session import Session

_OWN_SECTIONS = ("server", "replication")
OWN_FIELDS = re.compile(
    "connected_clients|maxclients|pubsub_clients|rejected_connections|evicted_clients"
    "|total_(connections|commands|net)_.*|instantaneous_.*|client_.*_disconnections"
)
# Other numbers are added up.
_LARGEST = re.compile(
    ".*(_time|_time_sec|_enabled|_in_progress|_scheduled|loading|_ratio|_perc)"
    r"|pubsub_(channels|patterns)|avg_ttl|p[\d.]+|number_of_.*"
)
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


@multistep("info")
def info(session: Session, args: list[bytes]) -> Steps[bytes]:
    # This is what an operator asks during an outage, so it does not wait for shards that are down.
    shards = primaries(session)
    reachable = [place for place in shards if place in session.pool.places]
    replies = yield from ask_each(session, reachable or shards, args)
    reports = [_parsed(cast(bytes, decode(checked(reply)))) for reply in replies]
    own = gather(session.engine)
    sections = _merged([*reports, _errors_in(own)])
    for name, fields in sections.items():
        if name in _OWN_SECTIONS:
            sections[name] = own[name]
        else:
            fields |= {key: value for key, value in own[name].items() if OWN_FIELDS.fullmatch(key)}
    if "cluster" in sections:
        sections["cluster"] = {
            "cluster_enabled": session.is_cluster_aware,
            "slotwise_shards": len(shards),
            "slotwise_shards_up": len(reachable),
            "slotwise_epoch": current_map(session).epoch,
        }
    if "server" in sections and session.is_cluster_aware:
        sections["server"]["redis_mode"] = "cluster"
    return verbatim(session, render(sections, [b"everything"]))


def _errors_in(own: InfoSections) -> dict[str, dict[str, str]]:
    """The errors that the proxy has made itself, as one more report to add."""
    return {
        "stats": {"total_error_replies": str(own["stats"]["total_error_replies"])},
        "errorstats": {name: str(count) for name, count in own["errorstats"].items()},
    }


def _parsed(content: bytes) -> dict[str, dict[str, str]]:
    sections = {}
    for block in filter(None, text(content).split("\r\n\r\n")):
        title, *lines = block.strip("\r\n").split("\r\n")
        sections[title[2:].lower()] = dict(line.partition(":")[::2] for line in lines)
    return sections


def _merged(reports: list[dict[str, dict[str, str]]]) -> InfoSections:
    merged: InfoSections = {}
    for name in reports[0]:
        fields = _merged_fields([report.get(name, {}) for report in reports])
        for key in fields:
            if (size := key.removesuffix("_human")) != key and size in fields:
                fields[key] = human_size(int(fields[size]))
        merged[name] = dict(fields)
    if "keyspace" in merged:
        merged["keyspace"] = dict(sorted(merged["keyspace"].items(), key=lambda db: int(db[0][2:])))
    return merged


def _merged_fields(records: list[dict[str, str]]) -> dict[str, str]:
    values: dict[str, list[str]] = defaultdict(list)
    for record in records:
        for key, value in record.items():
            values[key].append(value)
    return {key: _merged_value(key, found) for key, found in values.items()}


def _merged_value(key: str, values: list[str]) -> str:
    if all(map(_NUMBER.fullmatch, values)):
        if _LARGEST.fullmatch(key):
            return max(values, key=float)
        if decimals := max(len(value.partition(".")[2]) for value in values):
            return f"{sum(map(float, values)):.{decimals}f}"
        return str(sum(map(int, values)))
    if all("=" in value for value in values):
        return _merged_record(values)
    return "err" if "err" in values else values[0]


def _merged_record(values: list[str]) -> str:
    """Of values such as `keys=3,expires=1`."""
    records = [parse_record(value) for value in values]
    record = _merged_fields(records)
    if "usec_per_call" in record:
        record["usec_per_call"] = f"{int(record['usec']) / (int(record['calls']) or 1):.2f}"
    return ",".join(f"{key}={value}" for key, value in record.items())
