"""Formats a status report for the terminal."""

from rich import box
from rich.console import Group, RenderableType
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from slotwise.status.hot_display import display_hot_spots
from slotwise.status.report import Node, StatusReport

_HEALTH_STYLES = {"healthy": "bold green", "degraded": "bold yellow", "down": "bold red"}
_STATE_STYLES = {"failed": "red", "no answer": "red", "loading": "yellow", "catching up": "yellow"}


def display(report: StatusReport) -> RenderableType:
    parts: list[RenderableType] = [_headline(report)]
    parts += [Text(f"! {_printable(line)}", "red") for line in report.problems]
    parts += [Text(f"Note: {_printable(line)}", "yellow") for line in report.warnings]
    parts += [
        f"Moving {_slot_count(move.slots_left)} slots from shard {move.source} to {move.target}."
        for move in report.moves
    ]
    if report.shards or report.other_nodes:
        parts += ["", _table(report)]
    if report.hot_spots:
        parts += display_hot_spots(report.hot_spots)
    return Group(*parts)


def _headline(report: StatusReport) -> Text:
    headline = Text.assemble((report.health.capitalize(), _HEALTH_STYLES[report.health]))
    if report.shards:
        nodes = [node for shard in report.shards for node in shard.nodes] + report.other_nodes
        primaries = [shard.nodes[0] for shard in report.shards]
        figures = {
            "shard": len(report.shards),
            "node": len(nodes),
            "voter": sum(node.is_voter for node in nodes),
        }
        if all(node.keys is not None for node in primaries):
            figures["key"] = sum(node.keys or 0 for node in primaries)
        words = (f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in figures.items())
        headline.append(f": {', '.join(words)}")
    return headline


def _table(report: StatusReport) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=0)
    table.add_column("Shard")
    table.add_column("Slots", justify="right")
    table.add_column("Node", overflow="fold")
    for title in ("Role", "State"):
        table.add_column(title, no_wrap=True)
    for title in ("Lag", "Keys", "Memory", "Cmd/s"):
        table.add_column(title, justify="right", no_wrap=True)
    for shard in report.shards:
        table.add_row(str(shard.number), _slot_count(shard.slots), *_cells(shard.nodes[0]))
        for replica in shard.nodes[1:]:
            table.add_row("", "", *_cells(replica))
    for node in report.other_nodes:
        table.add_row("", "", *_cells(node))
    return table


def _slot_count(ranges: list[tuple[int, int]]) -> str:
    return f"{sum(last - first + 1 for first, last in ranges):,}"


def _cells(node: Node) -> list[RenderableType]:
    return [
        Text(_printable(node.label)),
        node.role,
        Text(node.state, _STATE_STYLES.get(node.state, "green")),
        _size(node.lag_bytes),
        _count(node.keys),
        _size(node.memory_bytes),
        _count(node.commands_per_second),
    ]


def _count(number: int | None) -> str:
    return "" if number is None else f"{number:,}"


def _size(number: int | None) -> str:
    return "" if number is None else f"{number} B" if number < 1000 else decimal(number)


def _printable(line: str) -> str:
    """Keeps control characters in a server's text from reaching the terminal."""
    return line if line.isprintable() else ascii(line)
