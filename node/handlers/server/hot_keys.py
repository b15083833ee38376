"""HOTKEYS."""

from collections import deque

from msgspec import msgpack

from slotwise.cluster.map import SlotRanges
from slotwise.cluster.ranges import bits_of, mask_of, ranges_of
from slotwise.cluster.slots import SLOT_COUNT
from slotwise.node.commands.arguments import as_int_between, syntax_error
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.engine.interfaces import Wait
from slotwise.node.handlers.context import node_of
from slotwise.node.handlers.server.help import declare_help
from slotwise.node.handlers.server.slot_stats import as_slot
from slotwise.node.monitoring.hot_keys import Options
from slotwise.node.monitoring.profiler import MOST_SECONDS, Profile, Profiling
from slotwise.node.wire.errors import CommandError

family = Family("server")
family.container("hotkeys", summary="Find the keys that take the most time or traffic.")
declare_help(family, "hotkeys")

_ADMIN = "admin noscript request_policy:special"
_MOST_PROFILES = 8


class _UntilProfiled(Wait):
    def __init__(self, profiling: Profiling) -> None:
        super().__init__(True)
        self._profiling = profiling

    def time_out(self, client: Client) -> None:
        client.reply.null()

    def forget(self, client: Client) -> None:
        self._profiling.cancel()


@family.command(
    "hotkeys|start METRICS count [CPU] [NET] [COUNT count] [DURATION seconds] [SAMPLE ratio]"
    " [SLOTS count slot ...]",
    -2,
    _ADMIN,
    summary="Begin to measure keys.",
)
def start(client: Client, args: list[bytes]) -> None:
    node = node_of(client)
    if node.hot_keys.is_active:
        raise CommandError("ERR hotkey tracking session already in progress")
    owned = _own_slots(client) if node.topology.is_enabled else None
    node.hot_keys.start(parse_options(args, owned))
    client.reply.ok()


@family.command("hotkeys|stop", 2, _ADMIN, summary="Stop measuring, and keep the results.")
def stop(client: Client, args: list[bytes]) -> None:
    hot_keys = node_of(client).hot_keys
    if hot_keys.is_active:
        hot_keys.stop()
        client.reply.ok()
    else:
        client.reply.null()


@family.command(
    "hotkeys|get",
    2,
    f"nondeterministic_output {_ADMIN} response_policy:special",
    summary="The hottest keys so far.",
)
def get(client: Client, args: list[bytes]) -> None:
    collection = node_of(client).hot_keys.collection
    if collection is None:
        client.reply.null()
        return
    chosen = ranges_of(bits_of((slot, slot) for slot in collection.options.slots))
    header: dict[str, object] = {
        "tracking-active": collection.is_active,
        "sample-ratio": collection.options.sample_ratio,
        "selected-slots": [sorted(set(bounds)) for bounds in chosen or _own_slots(client)],
    }
    if client.proxied:
        # For cutting the lists once they are merged.
        header["count"] = collection.options.count
    client.reply.value([header | collection.figures()])


@family.command("hotkeys|reset", 2, _ADMIN, summary="Forget the results.")
def reset(client: Client, args: list[bytes]) -> None:
    hot_keys = node_of(client).hot_keys
    if hot_keys.is_active:
        raise CommandError("ERR hotkey tracking session in progress, stop tracking first")
    hot_keys.collection = None
    client.reply.ok()


@family.command(
    "hotkeys|profile milliseconds",
    3,
    f"nondeterministic_output {_ADMIN}",
    summary="Measure the load and the memory, encoded for `slotwise status --hot`.",
)
def profile(client: Client, args: list[bytes]) -> None:
    profiler, seconds = node_of(client).profiler, profile_seconds(args)
    if not client.may_block or client.muted:
        raise CommandError("ERR This command has to wait, and cannot do so here")
    if profiler.running >= _MOST_PROFILES:
        raise CommandError("ERR Too many measurements are running")

    def answer(found: Profile) -> None:
        client.reply.bulk(msgpack.encode(found))
        client.engine.resume(client)

    client.engine.park(client, _UntilProfiled(profiler.start(seconds, answer)))


def profile_seconds(args: list[bytes]) -> float:
    most = MOST_SECONDS * 1000
    return as_int_between(args[2], 0, most, f"ERR The time must be between 0 and {most}") / 1000


def parse_options(args: list[bytes], owned: SlotRanges | None) -> Options:
    """`owned` is None outside a cluster."""
    if len(args) < 4 or args[2].lower() != b"metrics":
        raise CommandError("ERR METRICS parameter is required")
    count = as_int_between(args[3], 1, 2, "ERR METRICS count must be > 0 and <= 2")
    options = _with_metrics([arg.upper() for arg in args[4 : 4 + count]], count)
    words = deque(args[4 + count :])
    while len(words) > 1:
        name, value = words.popleft().lower(), words.popleft()
        if name == b"count":
            options.count = _up_to(value, 64, "COUNT")
        elif name == b"duration":
            options.seconds = _up_to(value, 1_000_000, "DURATION")
        elif name == b"sample":
            error = "ERR SAMPLE ratio must be positive"
            options.sample_ratio = as_int_between(value, 1, 2**31 - 1, error)
        elif name != b"slots":
            raise syntax_error()
        elif owned is None:
            raise CommandError("ERR SLOTS parameter cannot be used in non-cluster mode")
        elif options.slots:
            raise CommandError("ERR SLOTS parameter already specified")
        else:
            options.slots = _take_slots(words, _up_to(value, SLOT_COUNT, "SLOTS count"), owned)
    if words:
        raise syntax_error()
    return options


def _with_metrics(names: list[bytes], count: int) -> Options:
    for name in (b"CPU", b"NET"):
        if names.count(name) > 1:
            raise CommandError(f"ERR METRICS {name.decode()} defined more than once!")
    if len(names) != count:
        raise CommandError("ERR METRICS count does not match number of metric types provided")
    if b"CPU" not in names and b"NET" not in names:
        raise CommandError("ERR METRICS no valid metrics passed. Supported: CPU|NET")
    return Options(by_time=b"CPU" in names, by_bytes=b"NET" in names)


def _take_slots(words: deque[bytes], count: int, owned: SlotRanges) -> frozenset[int]:
    if len(words) < count:
        raise CommandError("ERR not enough slot numbers provided")
    slots, is_owned = set(), mask_of(owned)
    for _ in range(count):
        slot = as_slot(words.popleft())
        if not is_owned[slot]:
            raise CommandError(f"ERR slot {slot} not handled by this node")
        if slot in slots:
            raise CommandError("ERR duplicate slot number")
        slots.add(slot)
    return frozenset(slots)


def _up_to(arg: bytes, highest: int, name: str) -> int:
    return as_int_between(arg, 1, highest, f"ERR {name} must be between 1 and {highest}")


def _own_slots(client: Client) -> SlotRanges:
    topology = node_of(client).topology
    if not topology.is_enabled:
        return ((0, SLOT_COUNT - 1),)
    return topology.my_shard.slots if topology.my_shard else ()
