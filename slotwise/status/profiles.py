"""Has several servers measure themselves at once, and puts their findings into words."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Annotated

from cyclopts import Parameter, validators
from msgspec import msgpack

from slotwise.cluster.spreading import Measure
from slotwise.node.monitoring.profiler import KEY_BYTES, MOST_SECONDS, HotKey, Profile
from slotwise.node.wire.inline import quote
from slotwise.primaries import Place, Primaries, TransferError

DEFAULT_SECONDS = 3.0
MeasuringSeconds = Annotated[float, Parameter(validator=validators.Number(gt=0, lte=MOST_SECONDS))]

# For the walk over the keys, which follows the measuring.
_WALK_SECONDS = 60.0


def take_profiles(
    address: str, places: Iterable[Place], seconds: float
) -> dict[Place, Profile | TransferError]:
    """`address` says how to connect."""
    servers = Primaries(address, seconds + _WALK_SECONDS, moves_data=False)
    wanted = list(dict.fromkeys(places))

    def ask(place: Place) -> Profile | TransferError:
        try:
            with closing(servers.separate_server(place)) as server:
                reply = server.checked(server.ask(b"HOTKEYS", b"PROFILE", b"%d" % (seconds * 1000)))
            if reply is None:
                return TransferError(f"{server.name}: the measurement was stopped")
            return msgpack.decode(reply, type=Profile)
        except TransferError as error:
            return error

    with ThreadPoolExecutor(max(1, len(wanted))) as threads:
        return dict(zip(wanted, threads.map(ask, wanted), strict=True))


def shown(key: bytes) -> str:
    """As redis-cli takes it: in quotes, unless it is one printable word."""
    word = key.decode(errors="replace")
    is_plain = word.isprintable() and word and not set(word) & set(" \"'\\\ufffd")
    return (word if is_plain else quote(key).decode()) + "..." * (len(key) >= KEY_BYTES)


def hot_keys(profiles: Iterable[Profile]) -> list[HotKey]:
    """Hottest first, each with its load on all the shards, as in `slot_loads`."""
    loads = defaultdict[tuple[bytes, int], float](float)
    for profile in profiles:
        for key in profile.hot_keys:
            loads[key.name, key.slot] += key.load
    found = (HotKey(name, slot, load) for (name, slot), load in loads.items())
    return sorted(found, key=lambda key: key.load, reverse=True)


def too_heavy(slot: int, share: float, by: Measure, profiles: Collection[Profile]) -> str:
    """About a slot that no move can balance. It names the key that weighs most there."""
    finding = f"Slot {slot} alone has {share:.0%} of the {by}, more than a shard's share."
    if by == "load":
        whole = sum(each.usage.loads.get(slot, 0.0) for each in profiles)
        keys = [(key.load, key.name) for key in hot_keys(profiles) if key.slot == slot]
    else:
        whole = sum(each.usage.sizes.get(slot, 0) for each in profiles)
        keys = [(k.size, k.name) for each in profiles for k in each.large_keys if k.slot == slot]
    if not (keys and whole):
        return finding
    weight, name = max(keys)
    return f"{finding} The key {shown(name)} has {weight / whole:.0%} of that."
