"""`slotwise cluster`: changes the shape of a running cluster.

A command only plans, gives its order and watches. The cluster does the work.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from typing import Annotated, Literal

from cyclopts import App, Parameter

from slotwise.cluster.map import ClusterMap, Member, Move, Shard
from slotwise.cluster.moves import is_vacant, must_agree_to_leave
from slotwise.cluster.orders import Cancel, Resize
from slotwise.cluster.ranges import bits_of, moving_slots, ranges_of
from slotwise.primaries import DEFAULT_ADDRESS, TransferError
from slotwise.resizing import plans
from slotwise.resizing.measured import balanced_by
from slotwise.resizing.new_nodes import NewNodes
from slotwise.resizing.remote import Remote
from slotwise.status.profiles import DEFAULT_SECONDS, MeasuringSeconds
from slotwise.transfer import reported

_CANCELLED = "the move was cancelled"

app = App(
    name="cluster",
    help="""Resize a running cluster.

A node is given by the name that `slotwise status` shows, by host:port or by the start of its id,
and a shard by one of its nodes or the start of its own id. The password is read from
SLOTWISE_PASSWORD.""",
)

Entry = Annotated[str, Parameter(help="A node or the proxy, as host:port or a redis:// URL.")]
DryRun = Annotated[bool, Parameter(help="Only say what would be done.", negative=())]

_SWITCH_SECONDS = 30.0


@app.command
def add_shard(*nodes: str, address: Entry = DEFAULT_ADDRESS, dry_run: DryRun = False) -> None:
    """Add a shard, and move an even share of the slots to it.

    Parameters
    ----------
    nodes
        Its primary and replicas: idle members, or nodes that are in no cluster. Without any, it
        takes idle members, and `slotwise up` starts those that are missing.
    """
    with _session("add-shard", address, dry_run) as remote:
        cluster = remote.map
        plans.require_no_moves(cluster)
        size = min((len(shard.nodes) for shard in cluster.shards if shard.slots), default=1)
        new_nodes = NewNodes(remote, list(nodes), max(size, cluster.replicas_per_shard + 1), [])
        gains = plans.balanced(cluster, adds_shard=True)
        print(f"Add a shard of: {new_nodes}")
        plans.describe(cluster, gains)
        if not dry_run:
            founders = tuple(new_nodes.join())
            if b"keys=" in remote.ask(founders[0], b"INFO", b"keyspace"):
                raise TransferError(f"node {remote.map.members[founders[0]]} has keys of its own")
            _attach_former_primaries(remote, *founders)
            gains[founders[0]] = gains.pop(plans.NEW_SHARD, ())
            _carry_out(remote, Resize(gains, founders, cause="a shard is being added"))


@app.command
def remove_shard(
    shard: str | None = None, /, *, address: Entry = DEFAULT_ADDRESS, dry_run: DryRun = False
) -> None:
    """Spread a shard's slots over the others, and remove it with its nodes.

    Parameters
    ----------
    shard
        The one that was added last, unless given.
    """
    with _session("remove-shard", address, dry_run) as remote:
        cluster = remote.map
        plans.require_no_moves(cluster)
        old = remote.shard(shard) if shard else cluster.shards[-1]
        gains = plans.balanced(cluster, without=old) if old.slots else {}
        plans.describe(cluster, gains)
        print(f"Remove {plans.name_of(cluster, old)} and its nodes")
        if not dry_run:
            _carry_out(remote, Resize(gains, retiring=old.id, cause="a shard is being removed"))
            _await_departure(remote, *old.nodes)


@app.command
def add_replica(
    shard: str | None = None,
    node: str | None = None,
    /,
    *,
    address: Entry = DEFAULT_ADDRESS,
    dry_run: DryRun = False,
) -> None:
    """Give a shard one more replica, and wait until that is in sync.

    Parameters
    ----------
    shard
        The one with the fewest replicas, unless given.
    node
        An idle member, or a node that is in no cluster. Without it, an idle member is taken, or
        `slotwise up` starts a node.
    """
    with _session("add-replica", address, dry_run) as remote:
        cluster = remote.map
        neediest = min(cluster.shards, key=lambda each: (not each.slots, len(each.replicas)))
        chosen = remote.shard(shard) if shard else neediest
        peers = [cluster.members[each] for each in chosen.nodes]
        new_nodes = NewNodes(remote, [node] if node else [], 1, peers)
        print(f"Add a replica to {plans.name_of(cluster, chosen)}: {new_nodes}", flush=True)
        if not dry_run:
            (new,) = new_nodes.join()
            remote.make_replica(new, chosen.id)
            remote.wait(lambda now: new in _shard_of(now, new).in_sync, "the copy", inf)


@app.command
def remove_node(node: str, /, *, address: Entry = DEFAULT_ADDRESS, dry_run: DryRun = False) -> None:
    """Remove a node. A primary first hands its shard to a replica."""
    with _session("remove-node", address, dry_run) as remote:
        member = remote.node(node)
        shard = remote.map.shard_of_node(member.id)
        if shard and shard.primary == member.id and not is_vacant(remote.map, shard):
            _switch(remote, _successor(remote.map, shard), dry_run)
        print(f"Remove node {member}")
        if not dry_run:
            remote.ask_any(b"CLUSTER", b"FORGET", member.id.encode(), but=member.id)
            _await_departure(remote, member.id)


@app.command
def move_slots(
    slots: str, /, *, to: str, address: Entry = DEFAULT_ADDRESS, dry_run: DryRun = False
) -> None:
    """Move slots, with their keys, from wherever they are.

    Parameters
    ----------
    slots
        Slots and ranges, such as 0-99,866.
    to
        The shard that is to have them.
    """
    with _session("move-slots", address, dry_run) as remote:
        gains = {remote.shard(to).primary: plans.parse_slots(slots)}
        _move(remote, Resize(gains, cause="an operator asked"), dry_run)


@app.command
def rebalance(
    *,
    by: Literal["slots", "memory", "load"] = "slots",
    seconds: MeasuringSeconds = DEFAULT_SECONDS,
    address: Entry = DEFAULT_ADDRESS,
    dry_run: DryRun = False,
) -> None:
    """Give every shard the same number of slots, or about the same memory or load.

    Parameters
    ----------
    by
        What to even out. It moves as few slots, or as little data, as it can.
    seconds
        How long to measure the load.
    """
    with _session("rebalance", address, dry_run) as remote:
        plans.require_no_moves(remote.map)
        if by == "slots":
            gains = plans.balanced(remote.map)
        else:
            gains = balanced_by(remote, address, by, seconds)
        _move(remote, Resize(gains, cause=f"rebalancing by {by}"), dry_run)


@app.command
def failover(name: str, /, *, address: Entry = DEFAULT_ADDRESS, dry_run: DryRun = False) -> None:
    """Hand a shard to a replica, with no write lost or failed.

    Parameters
    ----------
    name
        The replica. If it names a primary or a shard, a replica that is in sync is chosen.
    """
    with _session("failover", address, dry_run) as remote:
        member, shard = remote.find_node(name), remote.shard(name)
        is_replica = member is not None and member.id != shard.primary
        _switch(remote, member if member and is_replica else _successor(remote.map, shard), dry_run)


@app.command
def wait(*, address: Entry = DEFAULT_ADDRESS) -> None:
    """Follow the slots that are moving, until they have arrived."""
    with _session("wait", address, False) as remote:
        moves = remote.map.moves
        plans.follow(remote, moving_slots(remote.map))
        if not all(_has_arrived(remote.map, move) for move in moves):
            raise TransferError(_CANCELLED)


@app.command
def cancel(*, address: Entry = DEFAULT_ADDRESS, dry_run: DryRun = False) -> None:
    """Stop every move. Slots that have arrived stay where they are."""
    with _session("cancel", address, dry_run) as remote:
        slots = moving_slots(remote.map)
        print(f"Cancel the move of {slots.bit_count():,} slots" if slots else "No slot is moving")
        if slots and not dry_run:
            remote.order(Cancel(ranges_of(slots)))


@contextmanager
def _session(command: str, address: str, dry_run: bool) -> Iterator[Remote]:
    with reported(f"cluster {command}"):
        yield Remote(address)
    print("Nothing was changed." if dry_run else "Done.")


def _attach_former_primaries(remote: Remote, primary: str, *replicas: str) -> None:
    """A former primary must be told directly to become a replica. The other replicas are part of
    the request that adds the shard."""
    for node in [each for each in replicas if must_agree_to_leave(remote.map, each)]:
        if remote.map.shard_of_node(primary) is None:
            remote.order(Resize({}, (primary,)))
        remote.make_replica(node, _shard_of(remote.map, primary).id)


def _move(remote: Remote, order: Resize, dry_run: bool) -> None:
    plans.describe(remote.map, order.gains)
    if order.is_done(remote.map) and not remote.map.moves:
        print("No slot needs to move")
    elif not dry_run:
        _carry_out(remote, order)


def _carry_out(remote: Remote, order: Resize) -> None:
    remote.order(order)
    plans.follow(remote, bits_of(edges for gain in order.gains.values() for edges in gain))
    if not order.is_done(remote.map):
        raise TransferError(_CANCELLED)


def _has_arrived(cluster: ClusterMap, move: Move) -> bool:
    source = cluster.shard(move.source)
    return source is None or not bits_of(source.slots) & bits_of(move.slots)


def _shard_of(cluster: ClusterMap, node: str) -> Shard:
    if (shard := cluster.shard_of_node(node)) is None:
        raise TransferError(f"node {node[:8]} has left its shard")
    return shard


def _successor(cluster: ClusterMap, shard: Shard) -> Member:
    for node in shard.replicas:
        if node in shard.in_sync and not cluster.members[node].failed:
            return cluster.members[node]
    raise TransferError(f"{plans.name_of(cluster, shard)} has no replica that is in sync")


def _switch(remote: Remote, successor: Member, dry_run: bool) -> None:
    print(f"Hand {plans.name_of(remote.map, _shard_of(remote.map, successor.id))} to {successor}")
    if not dry_run:
        remote.ask(successor.id, b"CLUSTER", b"FAILOVER")
        remote.wait(
            lambda now: _shard_of(now, successor.id).primary == successor.id,
            "the handover",
            _SWITCH_SECONDS,
        )


def _await_departure(remote: Remote, *nodes: str) -> None:
    remote.wait(
        lambda now: now.members.keys().isdisjoint(nodes), "the nodes to leave", _SWITCH_SECONDS
    )
