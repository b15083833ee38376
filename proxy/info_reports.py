"""Parses the nodes' INFO, and adds several such reports up."""

import re
from collections import defaultdict

from slotwise.node.metrics.records import parse_record
from slotwise.node.monitoring.key_sizes import BIN_LABELS
from slotwise.node.wire.errors import text

Fields = dict[str, str]
Report = dict[str, Fields]

# Other numbers are added up. Nodes may share a machine, and so its memory.
_LARGEST = re.compile(
    ".*(_(save|start|peak)_time|_time_sec|_enabled|_in_progress|_scheduled|loading|_perc|_max)"
    r"|pubsub_(channels|patterns)|avg_ttl|p[\d.]+|number_of_.*|current_eviction_exceeded_time"
    "|total_system_memory|paused_timeout_milliseconds|hotkeys-tracking-active"
)
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def parsed(content: bytes) -> Report:
    sections = {}
    for block in filter(None, text(content).split("\r\n\r\n")):
        title, *lines = block.strip("\r\n").split("\r\n")
        sections[title[2:].lower()] = dict(line.partition(":")[::2] for line in lines)
    return sections


def merged(reports: list[Report]) -> Report:
    names = dict.fromkeys(name for report in reports for name in report)
    total = {name: _merged_fields([report.get(name, {}) for report in reports]) for name in names}
    if "keyspace" in total:
        total["keyspace"] = dict(sorted(total["keyspace"].items(), key=lambda db: int(db[0][2:])))
    return total


def _merged_fields(records: list[Fields]) -> Fields:
    values: dict[str, list[str]] = defaultdict(list)
    for record in records:
        for key, value in record.items():
            values[key].append(value)
    return {key: _merged_value(key, found) for key, found in values.items()}


def _merged_value(key: str, values: list[str]) -> str:
    if len(values) == 1:
        return values[0]
    if all(map(_NUMBER.fullmatch, values)):
        if _LARGEST.fullmatch(key):
            return max(values, key=float)
        if decimals := max(len(value.partition(".")[2]) for value in values):
            return f"{sum(map(float, values)):.{decimals}f}"
        return str(sum(map(int, values)))
    if all("=" in value for value in values):
        return _merged_record(key, values)
    return "err" if "err" in values else values[0]


def _merged_record(key: str, values: list[str]) -> str:
    """Of values such as `keys=3,expires=1`."""
    record = _merged_fields([parse_record(value) for value in values])
    if "usec_per_call" in record:
        record["usec_per_call"] = f"{int(record['usec']) / (int(record['calls']) or 1):.2f}"
    if "_distrib_" in key:
        record = {label: record[label] for label in BIN_LABELS if label in record}
    return ",".join(f"{name}={value}" for name, value in record.items())
