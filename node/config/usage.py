"""What `--help` prints."""

import textwrap
from typing import Any

from slotwise.node.config.kinds import as_word
from slotwise.node.config.settings import SETTINGS, Setting
from slotwise.node.config.sources import ENVIRONMENT_PREFIX


def declared_settings() -> list[Setting[Any]]:
    return sorted(set(SETTINGS.values()), key=lambda setting: setting.name)


def usage(program: str) -> str:
    lines = [
        f"Usage: slotwise {program} [redis.conf] [--setting value ...]",
        "",
        f"A setting can also come from the environment, as in {ENVIRONMENT_PREFIX}REQUIREPASS.",
        "The command line overrides the environment, which overrides the file.",
        "",
        "Settings, with their defaults:",
    ]
    for setting in declared_settings():
        lines.append(f"  --{setting.name} {as_word(setting.default)}")
        lines += textwrap.wrap(
            setting.summary, 80, initial_indent=" " * 6, subsequent_indent=" " * 6
        )
    return "\n".join(lines)
