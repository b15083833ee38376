"""Decides whether a new primary's log is complete enough for its shard to continue from.

The map says which nodes had every committed write, but a directory can be restored or truncated
while its node is stopped. So a log is *verified* only in a run in which it has led, or has received
the first frame of a term from a primary. A primary whose log is not verified logs nothing, and
drops no copy from the in-sync set, until it has compared logs with one verified in-sync copy or
with all of them. It gives the shard to any copy whose log is later than its own.

Logs are ordered as in Raft, by their last term and then their length. A term's first frame is
only ever written to a log that has every committed write, so the later log lacks none that the
earlier one has.
"""

from collections.abc import Mapping
from typing import NamedTuple

from slotwise.cluster.map import ClusterMap, Shard
from slotwise.node.replication.messages import ReplicaHello, position_in
from slotwise.node.storage.history import History


class Verdict(NamedTuple):
    """With neither field set, the primary may begin its term."""

    # The replica with the latest log, if that is later than the primary's.
    successor: str = ""
    # What the primary waits for, in words.
    awaited: str = ""


def compare_logs(
    cluster: ClusterMap,
    shard: Shard,
    own: History,
    hellos: Mapping[str, ReplicaHello],
    waits_for_all: bool,
) -> Verdict:
    """`waits_for_all` also waits for running replicas that are out of sync. They can be ahead only
    if every in-sync copy has lost writes."""
    silent = [cluster.members[node] for node in shard.replicas if node not in hellos]
    has_verified_peer = any(
        hello.is_verified for node, hello in hellos.items() if node in shard.in_sync
    )
    missing = [
        member
        for member in ([] if has_verified_peer else silent)
        if member.id in shard.in_sync or (waits_for_all and not member.failed)
    ]
    if missing:
        return Verdict(awaited=f"node {missing[0]}, whose log may have writes that this one lacks")
    positions = {shard.primary: position_in(shard, own, own[-1][1])}
    for node, hello in hellos.items():
        # No commit relied on an out-of-sync copy, so only what it has on disk counts.
        end = hello.history[-1][1] if node in shard.in_sync else hello.durable
        positions[node] = position_in(shard, hello.history, end)
    latest = max(positions, key=positions.__getitem__)
    if positions[latest] < shard.committed:
        return Verdict(
            awaited=f"a log that reaches offset {shard.committed[1]}, as its own once did"
        )
    return Verdict(successor="" if latest == shard.primary else latest)
