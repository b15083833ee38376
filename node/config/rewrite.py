"""Writes the running settings back to redis.conf, changing as little of it as possible."""

import os
from pathlib import Path
from typing import Any

from slotwise.node.config.kinds import Lines
from slotwise.node.config.settings import (
    SETTINGS,
    UNSUPPORTED,
    Config,
    ConfigError,
    Setting,
    find_setting,
)
from slotwise.node.config.sources import load_config, read_lines
from slotwise.node.wire.errors import encoded


def rewrite(config: Config, path: Path) -> None:
    """Raises OSError, or ConfigError if the file no longer loads."""
    stored = load_config([str(path)], {})
    lines = read_lines(path)
    if not lines[-1]:
        lines.pop()
    for setting in dict.fromkeys((UNSUPPORTED | SETTINGS).values()):
        wanted = setting.kind.lines(config[setting])
        if config.is_derived(setting):
            # The next start derives it again, unless the file states something else.
            if not stored.is_given(setting) or wanted == setting.kind.lines(stored[setting]):
                continue
            if "include" not in _first_words(lines):
                wanted = []
        # A stated default is written too, since some defaults depend on other settings.
        is_new = config.is_given(setting) and not stored.is_given(setting)
        is_stored = not is_new and wanted == setting.kind.lines(stored[setting])
        if is_stored or setting.name in config.from_environment:
            continue
        if isinstance(setting.kind, Lines) and len(stored[setting]) > len(_places(lines, setting)):
            raise ConfigError(f"an included file has '{setting.name}' lines, which would clash")
        lines = _with_setting(lines, setting, wanted)
    replace_text(path, lines)


def replace_text(path: Path, lines: list[str]) -> None:
    """All or nothing, also across a power cut. The file keeps its permissions."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(encoded("".join(line + "\n" for line in lines)))
            file.flush()
            if path.exists():
                os.fchmod(file.fileno(), path.stat().st_mode)
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def _with_setting(lines: list[str], setting: Setting[Any], values: list[str]) -> list[str]:
    names, old = _first_words(lines), _places(lines, setting)
    kept = [line for index, line in enumerate(lines) if index not in old]
    # What an included file says is overridden only from further down.
    place = old[0] if old and "include" not in names else len(kept)
    if setting.name == "save" and "include" in names:
        values = ['""', *values]
    return kept[:place] + [f"{setting.name} {value}" for value in values] + kept[place:]


def _places(lines: list[str], setting: Setting[Any]) -> list[int]:
    return [at for at, name in enumerate(_first_words(lines)) if find_setting(name) is setting]


def _first_words(lines: list[str]) -> list[str]:
    return [next(iter(line.split()), "").lower() for line in lines]
