"""Formats the hot spots for the terminal."""

from collections.abc import Iterable, Iterator

from rich import box
from rich.console import RenderableType
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from slotwise.status.hot_report import HotSpots

_TEXT_COLUMNS = {
    "Its hottest key",
    "Hottest keys",
    "Largest keys",
    "Type",
    "Keys",
    "With a hash tag",
}


def display_hot_spots(hot: HotSpots) -> Iterator[RenderableType]:
    yield ""
    yield Text(f"Measured for {hot.seconds:g} s", "bold")
    for line in hot.problems:
        yield Text(f"! {line if line.isprintable() else ascii(line)}", "red")
    memory = sum(shard.memory_bytes for shard in hot.shards) or 1
    yield from _table(
        ["Shard", "Load", "Cmd/s", "Memory", "Share"],
        (
            [
                each.shard,
                f"{each.load:.0%}",
                f"{each.commands_per_second:,}",
                decimal(each.memory_bytes),
                f"{each.memory_bytes / memory:.0%}",
            ]
            for each in hot.shards
        ),
    )
    yield from _table(
        ["Hottest slots", "Shard", "Load", "Memory", "Its hottest key"],
        (
            [s.slot, s.shard, f"{s.load:.1%}", decimal(s.memory_bytes), s.hottest_key]
            for s in hot.slots
        ),
    )
    yield from _table(
        ["Hottest keys", "Shard", "Load"], ([k.key, k.shard, f"{k.load:.1%}"] for k in hot.hot_keys)
    )
    yield from _table(
        ["Largest keys", "Shard", "DB", "Type", "Memory"],
        ([k.key, k.shard, k.database, k.type, decimal(k.memory_bytes)] for k in hot.large_keys),
    )
    if hot.cross_shard_per_second is not None:
        yield from _cross_shard(hot)
    if hot.advice:
        yield ""
        yield from (Text(line, "yellow") for line in hot.advice)


def _cross_shard(hot: HotSpots) -> Iterator[RenderableType]:
    yield ""
    yield Text(f"Requests across shards: {hot.cross_shard_per_second:,.0f} a second", "bold")
    if not hot.has_proxy:
        yield Text("That leaves out those that a proxy splits. Give its address to count them.")
    yield from _table(
        ["Req/s", "Keys", "With a hash tag"],
        (
            [f"{each.per_second:,.1f}", " ".join(each.keys), " ".join(each.tagged) or "none suits"]
            for each in hot.cross_shard_patterns
        ),
    )


def _table(titles: list[str], rows: Iterable[list[object]]) -> Iterator[RenderableType]:
    """Nothing without rows."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for title in titles:
        table.add_column(
            title, justify="left" if title in _TEXT_COLUMNS else "right", overflow="fold"
        )
    for row in rows:
        # Plain strings would be read as markup.
        table.add_row(*(Text(str(cell)) for cell in row))
    if table.rows:
        yield from ("", table)
