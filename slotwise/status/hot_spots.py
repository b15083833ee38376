"""`slotwise status --hot`: measures the primaries, and the proxy if the address is one."""

from collections import defaultdict
from collections.abc import Iterator
from heapq import nlargest

from slotwise.cluster.map import ClusterMap
from slotwise.cluster.slots import SLOT_COUNT
from slotwise.cluster.spreading import Measure, slot_loads, spread
from slotwise.node.monitoring.profiler import CrossShard, Profile
from slotwise.primaries import Place
from slotwise.status.hot_report import (
    CrossShardPattern,
    HotKeyStatus,
    HotSlot,
    HotSpots,
    LargeKeyStatus,
    ShardLoad,
)
from slotwise.status.profiles import hot_keys, shown, take_profiles, too_heavy
from slotwise.status.report import StatusReport
from slotwise.status.survey import ServerAnswers
from slotwise.status.tags import pattern_of

_SHOWN = 10
_MEASURES: tuple[Measure, ...] = ("load", "memory")


def find_hot_spots(
    address: str, readings: list[ServerAnswers], report: StatusReport, seconds: float
) -> HotSpots | None:
    """None if nothing answers."""
    entry = readings[0]
    places, problems = _primaries(readings, report)
    if not places:
        return None
    asked = [*places.values(), *([] if entry.error else [entry.place])]
    found, profiles = take_profiles(address, asked, seconds), {}
    for number, place in places.items():
        if isinstance(profile := found.pop(place, None), Profile):
            profiles[number] = profile
        else:
            problems.append(f"Shard {number} was not measured: {profile}")
    proxies = [each for each in found.values() if isinstance(each, Profile) and each.is_proxy]
    problems += [f"Not measured: {e}" for e in found.values() if not isinstance(e, Profile)]
    maps = (each.cluster for each in readings if each.cluster)
    cluster = next((each for each in maps if each.epoch == report.epoch), None)
    return hot_spots(cluster, profiles, proxies, problems, seconds)


def hot_spots(
    cluster: ClusterMap | None,
    profiles: dict[int, Profile],
    proxies: list[Profile],
    problems: list[str],
    seconds: float,
) -> HotSpots:
    """`profiles` are by the shards' numbers."""
    owners = [index + 1 for index in cluster.slot_table] if cluster else [1] * SLOT_COUNT
    measured = slot_loads(each.usage for each in profiles.values())
    loads = {slot: load for slot, load in measured.items() if owners[slot] in profiles}
    total = sum(loads.values()) or 1.0
    shards = [
        ShardLoad(
            number,
            sum(load for slot, load in loads.items() if owners[slot] == number) / total,
            round(each.commands_per_second),
            sum(each.usage.sizes.values()),
        )
        for number, each in profiles.items()
    ]
    keys = [key for key in hot_keys(profiles.values()) if key.slot in loads]
    names = {key.slot: shown(key.name) for key in reversed(keys)}
    slots = [
        HotSlot(
            slot,
            owners[slot],
            loads[slot] / total,
            profiles[owners[slot]].usage.sizes.get(slot, 0),
            names.get(slot, ""),
        )
        for slot in nlargest(_SHOWN if cluster else 0, loads, key=loads.__getitem__)
    ]
    large_keys = [
        LargeKeyStatus(shown(key.name), number, key.database, key.type, key.size)
        for number, each in profiles.items()
        for key in each.large_keys
    ]
    crossings = [each.cross_shard for each in (*profiles.values(), *proxies)]
    return HotSpots(
        seconds,
        problems,
        list(_advice(cluster, profiles)) if cluster and not problems else [],
        shards,
        slots,
        [HotKeyStatus(shown(k.name), owners[k.slot], k.load / total) for k in keys[:_SHOWN]],
        nlargest(_SHOWN, large_keys, key=lambda each: each.memory_bytes),
        sum(each.per_second for each in crossings) if cluster else None,
        bool(proxies),
        _patterns(crossings),
    )


def _primaries(
    readings: list[ServerAnswers], report: StatusReport
) -> tuple[dict[int, Place], list[str]]:
    """Where the serving ones are, by their shards' numbers; and a line about each other one."""
    if not report.shards:
        return {1: readings[0].place} if report.other_nodes else {}, []
    known = {node: place for each in readings for node, place in each.addresses.items()}
    serving = [shard for shard in report.shards if shard.nodes[0].state == "serving"]
    down = [shard for shard in report.shards if shard not in serving]
    return (
        {shard.number: known[shard.nodes[0].id] for shard in serving},
        [f"Shard {shard.number} was not measured: it is down" for shard in down],
    )


def _patterns(crossings: list[CrossShard]) -> list[CrossShardPattern]:
    rates: dict[tuple[tuple[bytes, ...], tuple[bytes, ...]], float] = defaultdict(float)
    for each in crossings:
        for keys in filter(None, each.sample):
            rates[pattern_of(keys)] += each.per_second / len(each.sample)
    return [
        CrossShardPattern(list(map(shown, keys)), list(map(shown, tagged)), rates[keys, tagged])
        for keys, tagged in nlargest(_SHOWN, rates, key=rates.__getitem__)
    ]


def _advice(cluster: ClusterMap, profiles: dict[int, Profile]) -> Iterator[str]:
    usages = {cluster.shards[number - 1].primary: each.usage for number, each in profiles.items()}
    for by in _MEASURES:
        plan = spread(cluster, usages, by)
        for slot, share in plan.too_heavy.items():
            yield too_heavy(slot, share, by, profiles.values())
        before, after = (f"{max(shares.values()):.0%}" for shares in (plan.before, plan.after))
        if before != after:
            command = f"`slotwise cluster rebalance --by {by}`"
            yield f"{command} would take the largest share from {before} to {after}."
