"""HOTKEYS, CLUSTER SLOT-STATS and LATENCY's reports, merged over the nodes."""

from collections import Counter, defaultdict
from itertools import accumulate, pairwise
from typing import Any

from msgspec import msgpack

from slotwise.cluster.slots import SLOT_COUNT
from slotwise.node.handlers.server.cluster import NO_CLUSTER_SUPPORT
from slotwise.node.handlers.server.hot_keys import parse_options, profile_seconds
from slotwise.node.handlers.server.slot_stats import parse_query
from slotwise.node.monitoring.profiler import CrossShardSampler, Profile
from slotwise.node.wire.errors import CommandError, encoded, text
from slotwise.node.wire.responses import decode
from slotwise.proxy.commands.fan_out import ask_nodes, ask_shards, combined
from slotwise.proxy.multistep import (
    OK,
    Steps,
    check_permission,
    checked,
    multistep,
    rendered,
    verbatim,
)
from slotwise.proxy.session import Session

# Of HOTKEYS GET's numbers, those that are not added up.
_NOT_SUMS = {
    b"tracking-active": max,
    b"sample-ratio": max,
    b"collection-start-time-unix-ms": min,
    b"collection-duration-ms": max,
}


@multistep("hotkeys|start")
def start_hot_keys(session: Session, args: list[bytes]) -> Steps[bytes]:
    """Replicas measure too, as one may be promoted."""
    parse_options(args, None)
    return combined(session, "all_succeeded", (yield from ask_nodes(session, args)))


@multistep("hotkeys|stop", "hotkeys|reset")
def end_hot_keys(session: Session, args: list[bytes]) -> Steps[bytes]:
    replies = list(map(checked, (yield from ask_nodes(session, args))))
    return OK if OK in replies else replies[0]


@multistep("hotkeys|get")
def get_hot_keys(session: Session, args: list[bytes]) -> Steps[bytes]:
    found = [_map(each[0]) for each in _values((yield from ask_nodes(session, args))) if each]
    count = max((report.pop(b"count") for report in found), default=0)
    columns: dict[bytes, list[Any]] = defaultdict(list)
    for report in found:
        for name, value in report.items():
            columns[name].append(value)
    total: dict[bytes, object] = {}
    for name, values in columns.items():
        if name == b"selected-slots":
            total[name] = [[0, SLOT_COUNT - 1]]
        elif name.startswith(b"by-"):
            total[name] = _hottest(values, count)
        else:
            total[name] = _NOT_SUMS[name](values) if name in _NOT_SUMS else sum(values)
    return rendered(session, [total] if found else None)


@multistep("hotkeys|profile")
def profile(session: Session, args: list[bytes]) -> Steps[bytes]:
    """Only what the nodes cannot see: the requests that this proxy splits."""
    yield from check_permission(session, args)
    seconds, scheduler = profile_seconds(args), session.engine.scheduler
    sampler = CrossShardSampler(session.engine)
    scheduler.after(seconds, session.all_replied)
    try:
        yield []
    finally:
        scheduler.cancel(session.all_replied)
        found = sampler.stop()
    return rendered(session, msgpack.encode(Profile(found, is_proxy=True)))


@multistep("cluster|slot-stats")
def slot_stats(session: Session, args: list[bytes]) -> Steps[bytes]:
    if not session.is_cluster_aware:
        raise CommandError(NO_CLUSTER_SUPPORT)
    parts = _values((yield from ask_shards(session, args)))
    # The nodes have accepted the metric.
    query = parse_query(args, [text(args[3].lower())])
    rows = sorted({slot: _map(figures) for part in parts for slot, figures in part}.items())
    if metric := encoded(query.metric):
        rows.sort(key=lambda row: row[1][metric], reverse=query.is_descending)
    return rendered(session, rows[: query.limit])


@multistep("latency|histogram")
def latency_histogram(session: Session, args: list[bytes]) -> Steps[bytes]:
    calls: dict[bytes, Counter[int]] = defaultdict(Counter)
    for report in _values((yield from ask_nodes(session, args))):
        for name, entry in _map(report).items():
            so_far = _map(_map(entry)[b"histogram_usec"])
            for bound, (before, after) in zip(so_far, pairwise([0, *so_far.values()]), strict=True):
                calls[name][bound] += after - before
    total = {}
    for name, counts in calls.items():
        bounds = sorted(counts)
        so_far = dict(zip(bounds, accumulate(counts[bound] for bound in bounds), strict=True))
        total[name] = {"calls": counts.total(), "histogram_usec": so_far}
    return rendered(session, total)


@multistep("latency|doctor", "latency|graph")
def latency_in_words(session: Session, args: list[bytes]) -> Steps[bytes]:
    """Each different answer once. A node without the event answers GRAPH with an error."""
    replies = yield from ask_nodes(session, args)
    texts = _values([reply for reply in replies if not reply.startswith(b"-")] or replies)
    return verbatim(session, b"".join(dict.fromkeys(texts)))


def _hottest(lists: list[list[Any]], count: int) -> list[object]:
    weights: Counter[bytes] = Counter()
    for each in lists:
        weights.update(_map(each))
    return [item for pair in weights.most_common(count) for item in pair]


def _values(replies: list[bytes]) -> list[Any]:
    return [decode(checked(reply)) for reply in replies]


def _map(value: Any) -> dict[Any, Any]:
    """RESP2 sends a map as a flat list."""
    pairs = value if isinstance(value, dict) else zip(value[::2], value[1::2], strict=True)
    return dict(pairs)
