"""Writes the generated parts of the manual. Run `python -m slotwise.manual` in a checkout."""

import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import slotwise.node.handlers.catalogue
import slotwise.proxy.settings  # noqa: F401
from slotwise.node.commands.table import ALL_COMMANDS, Command
from slotwise.node.config.kinds import Choice, as_word
from slotwise.node.config.settings import SETTINGS, UNSUPPORTED
from slotwise.node.config.unsupported import Fixed
from slotwise.node.config.usage import declared_settings

_GENERATED = re.compile(r"(<!-- generated: ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)
_TITLES = {
    "generic": "Keys",
    "string": "Strings",
    "bitmap": "Bitmaps",
    "hyperloglog": "HyperLogLog",
    "list": "Lists",
    "array": "Arrays",
    "hash": "Hashes",
    "set": "Sets",
    "sorted-set": "Sorted sets",
    "geo": "Geo",
    "stream": "Streams",
    "pubsub": "Pub/sub",
    "transactions": "Transactions",
    "scripting": "Scripts and functions",
    "connection": "Connections",
    "server": "Server",
    "cluster": "Cluster",
}
# What the processes send each other, or write in the log.
_INTERNAL = ("movelog", "proxy", "snapshot", "streamlog", "txnlog")


def refreshed(page: str) -> str:
    """`page` with what stands between each pair of markers written anew."""
    return _GENERATED.sub(lambda match: f"{match[1]}{_WRITERS[match[2]]()}\n{match[3]}", page)


def _commands() -> str:
    groups: dict[str, list[Command]] = defaultdict(list, {group: [] for group in _TITLES})
    for command in _listed(is_internal=False):
        groups[command.group].append(command)
    return "\n\n".join(
        f"## {_TITLES.get(group, group.capitalize())}\n\n{_command_table(commands)}"
        for group, commands in groups.items()
    )


def _listed(is_internal: bool) -> list[Command]:
    return [
        command
        for command in sorted(ALL_COMMANDS, key=lambda command: command.name.split("|"))
        if command.handler is not None and (command.name.split("|")[0] in _INTERNAL) == is_internal
    ]


def _command_table(commands: list[Command]) -> str:
    return _table(["Command", "What it does"], [[_usage(each), each.summary] for each in commands])


def _usage(command: Command) -> str:
    name = command.name.replace("|", " ").upper()
    return f"`{f'{name} {command.syntax}'.rstrip()}`"


def _settings() -> str:
    rows = []
    for setting in declared_settings():
        names = ", ".join(f"`{name}`" for name in (setting.name, *setting.aliases))
        meaning = setting.summary
        if isinstance(setting.kind, Choice):
            meaning += f" One of {', '.join(f'`{each}`' for each in setting.kind.options)}."
        live = "yes" if setting.mutable else "no"
        rows.append([names, f"`{as_word(setting.default)}`", live, meaning])
    return _table(["Setting", "Default", "CONFIG SET", "Meaning"], rows)


def _refused_settings() -> str:
    names: dict[str, list[str]] = defaultdict(list)
    for name, setting in sorted(UNSUPPORTED.items()):
        if isinstance(setting.kind, Fixed) and name == setting.name and name not in SETTINGS:
            names[setting.kind.reason].append(f"`{name} {as_word(setting.default)}`")
    rows = [[", ".join(group), reason] for reason, group in names.items()]
    return _table(["Accepted only as", "Because"], rows)


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines
    )


_WRITERS: dict[str, Callable[[], str]] = {
    "commands": _commands,
    "internal commands": lambda: _command_table(_listed(is_internal=True)),
    "settings": _settings,
    "refused settings": _refused_settings,
}


def main() -> None:
    for path in Path("docs").glob("*.md"):
        page = path.read_text(encoding="utf-8")
        if (current := refreshed(page)) != page:
            path.write_text(current, encoding="utf-8")
            print(f"wrote {path}")


if __name__ == "__main__":
    main()
