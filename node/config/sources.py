"""Reads settings from redis.conf, then the environment, then the command line."""

import glob
import os
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from slotwise.node.config.kinds import words_of
from slotwise.node.config.settings import Config, ConfigError, find_setting
from slotwise.node.config.unsupported import UNUSED_NOTE, UnsupportedSetting

ENVIRONMENT_PREFIX = "SLOTWISE_"
# Stands before a file that several processes read, and that none of them may rewrite.
SHARED_FILE = "--shared-file"

_INCLUDE_DEPTH = 16


def load_config(arguments: list[str], environment: Mapping[str, str] = os.environ) -> Config:
    """`arguments` are `[redis.conf] [--name value...]...`."""
    reader = _Reader()
    reader.config.read_again = partial(load_config, arguments, environment)
    if len(arguments) > 1 and arguments[0] == SHARED_FILE:
        reader.read_file(Path(arguments[1]))
        arguments = arguments[2:]
    elif arguments and not arguments[0].startswith("--"):
        reader.config.path = Path(arguments[0]).absolute()
        reader.read_file(Path(arguments[0]))
        arguments = arguments[1:]
    reader.read_environment(environment)
    for name, words in _option_words(arguments):
        reader.take(name, words, Path())
    if reader.unused:
        reader.config.notes.append(UNUSED_NOTE + ", ".join(sorted(reader.unused)))
    return reader.config


def read_lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig", errors="surrogateescape").split("\n")
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None


def statements(lines: list[str]) -> Iterator[tuple[int, str]]:
    """The lines that are neither blank nor comments, with their numbers."""
    for number, line in enumerate(lines, start=1):
        if line.strip() and not line.lstrip().startswith("#"):
            yield number, line


def _option_words(arguments: list[str]) -> list[tuple[str, list[str]]]:
    options: list[tuple[str, list[str]]] = []
    for argument in arguments:
        if argument.startswith("--") and (not options or options[-1][1]):
            name, equals, value = argument[2:].partition("=")
            options.append((name, [value] if equals else []))
        elif options:
            options[-1][1].append(argument)
        else:
            raise ConfigError(f"expected an option such as --port, not '{argument}'")
    if options and not options[-1][1]:
        raise ConfigError(f"--{options[-1][0]} needs a value")
    return options


class _Reader:
    def __init__(self) -> None:
        self.config = Config()
        self.unused: set[str] = set()
        self._save_points = ""
        self._depth = 0

    def read_file(self, path: Path) -> None:
        for number, line in statements(read_lines(path)):
            try:
                name, *words = words_of(line)
                self.take(name, words, path.parent)
            except (ConfigError, ValueError) as error:
                raise ConfigError(f"{path}, line {number}: {error}") from None

    def read_environment(self, environment: Mapping[str, str]) -> None:
        for variable, value in sorted(environment.items()):
            # Kubernetes sets SLOTWISE_PORT=tcp://... if there is a service named slotwise.
            if not variable.startswith(ENVIRONMENT_PREFIX) or value.startswith("tcp://"):
                continue
            name = variable.removeprefix(ENVIRONMENT_PREFIX).replace("_", "-")
            setting = find_setting(name)
            if setting is None:
                self.config.notes.append(f"{variable} names no setting, and is unused")
                continue
            try:
                self.take(setting.name, [value], Path())
            except ConfigError as error:
                raise ConfigError(f"{variable}: {error}") from None
            self.config.from_environment.add(setting.name)

    def take(self, name: str, words: list[str], folder: Path) -> None:
        if name.lower() == "include" and len(words) == 1:
            self._include(folder, words[0])
            return
        setting = find_setting(name)
        if setting is None:
            raise ConfigError(f"unknown setting {name[:64]!a}")
        if not words:
            raise ConfigError(f"'{name}' needs a value")
        try:
            value = setting.kind.join(words)
        except ValueError as error:
            raise ConfigError(f"bad value for '{name}': {error}") from None
        if setting.name == "save":
            # Its lines add up, until an empty one. CONFIG SET replaces the whole value.
            value = self._save_points = value and f"{self._save_points} {value}".lstrip()
        self.config.state(name, value)
        if isinstance(setting, UnsupportedSetting):
            self.unused.add(setting.name)

    def _include(self, folder: Path, pattern: str) -> None:
        if self._depth == _INCLUDE_DEPTH:
            raise ConfigError("files include each other without end")
        self._depth += 1
        is_pattern = glob.escape(pattern) != pattern
        for name in sorted(glob.glob(pattern, root_dir=folder)) if is_pattern else [pattern]:
            self.read_file(folder / name)
        self._depth -= 1
