"""`slotwise status --hot`: measures the primaries, and the proxy if the address is one."""

from collections import defaultdict
from collections.abc import Iterator
from heapq import nlargest

from slotwise.cluster.map import ClusterMap
from slotwise.cluster.spreading import Measure, spread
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
from slotwise.status.profiles import shown, take_profiles, too_heavy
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
    loads = {number: sum(each.usage.loads.values()) for number, each in profiles.items()}
    total = sum(loads.values()) or 1.0
    shards = [
        ShardLoad(n, loads[n] / total, round(p.commands_per_second), sum(p.usage.sizes.values()))
        for n, p in profiles.items()
    ]
    slots = [slot for n, each in profiles.items() if cluster for slot in _slots(n, each, total)]
    hot_keys = [
        HotKeyStatus(shown(key.name), number, key.load / total)
        for number, each in profiles.items()
        for key in each.hot_keys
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
        nlargest(_SHOWN, slots, key=lambda each: each.load),
        nlargest(_SHOWN, hot_keys, key=lambda each: each.load),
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


def _slots(number: int, profile: Profile, total: float) -> Iterator[HotSlot]:
    loads, sizes = profile.usage.loads, profile.usage.sizes
    names = {key.slot: shown(key.name) for key in reversed(profile.hot_keys)}
    for slot in nlargest(_SHOWN, loads, key=loads.__getitem__):
        yield HotSlot(slot, number, loads[slot] / total, sizes.get(slot, 0), names.get(slot, ""))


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
