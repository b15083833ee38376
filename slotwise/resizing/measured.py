"""Measures the shards, and plans and prints a rebalancing by load or by memory."""

from rich.filesize import decimal

from slotwise.cluster.map import ClusterMap
from slotwise.cluster.spreading import FEWEST_COMMANDS, Measure, Spread, spread
from slotwise.node.monitoring.profiler import Profile
from slotwise.primaries import TransferError
from slotwise.resizing.plans import Gains, name_of, require_no_moves
from slotwise.resizing.remote import Remote
from slotwise.status.profiles import take_profiles, too_heavy
from slotwise.transfer import counted


def balanced_by(remote: Remote, address: str, by: Measure, seconds: float) -> Gains:
    cluster = remote.map
    if by == "load":
        print(f"Measuring the load for {seconds:g} s", flush=True)
    profiles = _measure(remote, address, seconds if by == "load" else 0.0)
    remote.refresh()
    require_no_moves(remote.map)
    if _layout(remote.map) != _layout(cluster):
        raise TransferError("slots or primaries changed during the measurement; try again")
    commands = sum(each.usage.commands for each in profiles.values())
    if by == "load" and commands < FEWEST_COMMANDS:
        print(f"It saw {counted(commands, 'command')}, which is too few to go by")
        return {}
    plan = spread(cluster, {node: each.usage for node, each in profiles.items()}, by)
    _describe(cluster, plan, by, profiles)
    return plan.gains


def _measure(remote: Remote, address: str, seconds: float) -> dict[str, Profile]:
    cluster, places = remote.map, {}
    for shard in cluster.shards:
        if not shard.retiring and cluster.is_up(shard):
            places[shard.primary] = remote.places[shard.primary]
        elif shard.slots:
            raise TransferError(f"{name_of(cluster, shard)} is down, so it cannot be measured")
    found, profiles = take_profiles(address, places.values(), seconds), {}
    for node, place in places.items():
        if isinstance(profile := found[place], TransferError):
            raise profile
        profiles[node] = profile
    return profiles


def _layout(cluster: ClusterMap) -> object:
    return [(shard.primary, shard.term, shard.slots) for shard in cluster.shards]


def _describe(cluster: ClusterMap, plan: Spread, by: Measure, profiles: dict[str, Profile]) -> None:
    print(f"Shares of the {by}, now and as expected:")
    for node, share in plan.before.items():
        name = name_of(cluster, cluster.shard_of_node(node))
        print(f"  {name}  {share:4.0%}  {abs(plan.after[node]):4.0%}")
    for slot, share in plan.too_heavy.items():
        print(too_heavy(slot, share, by, profiles.values()))
    if max(plan.after.values()) > plan.limit and not plan.too_heavy:
        print(
            "It cannot be more even: slots move whole, and within limits on data, ranges and "
            "maxmemory"
        )
    if plan.gains:
        print(f"The slots to move hold {decimal(plan.moved_bytes)}")
