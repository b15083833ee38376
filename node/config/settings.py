"""Settings are declared beside the code that reads them; a Config holds one process's values."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from slotwise.node.config.kinds import Kind

T = TypeVar("T")

# By name and by alias.
SETTINGS: dict[str, "Setting[Any]"] = {}
# Redis's settings that no feature declares; see unsupported.py.
UNSUPPORTED: dict[str, "Setting[Any]"] = {}


class ConfigError(Exception):
    """The message is one line for the operator."""


class Setting(Generic[T]):
    """Creating one registers it. `default` is written as in redis.conf."""

    registry: ClassVar[dict[str, "Setting[Any]"]] = SETTINGS

    def __init__(
        self,
        name: str,
        kind: Kind[T],
        default: str,
        summary: str,
        *,
        aliases: tuple[str, ...] = (),
        mutable: bool = True,
        secret: bool = False,
    ) -> None:
        self.name = name
        self.kind = kind
        self.default = default
        self.summary = summary
        self.aliases = aliases
        self.mutable = mutable
        self.secret = secret
        for spelling in (name, *aliases):
            assert spelling not in self.registry, f"{spelling} is declared twice"
            self.registry[spelling] = self


def find_setting(name: str) -> Setting[Any] | None:
    return SETTINGS.get(name.lower()) or UNSUPPORTED.get(name.lower())


class Config:
    def __init__(self, **texts: object) -> None:
        """Keywords are setting names with underscores for dashes."""
        # The file that CONFIG REWRITE writes, and the settings that it must leave out of it.
        self.path: Path | None = None
        self.from_environment: set[str] = set()
        # The settings that the file, the environment or the command line named at the start.
        self.stated: set[str] = set()
        # Gives what the same sources say now.
        self.read_again: Callable[[], Config] = Config
        # Warnings from reading the settings, which happens before there is a log.
        self.notes: list[str] = []
        self._values: dict[str, Any] = {}
        self._given: set[str] = set()
        # What the operator last asked for. Any other value was derived by the process.
        self._chosen: dict[str, object] = {}
        self._watchers: dict[str, list[Callable[[Any], object]]] = {}
        for name, value in texts.items():
            self.state(name.replace("_", "-"), str(value))

    def __getitem__(self, setting: Setting[T]) -> T:
        """Too slow for the hot path, which keeps a copy through `watch`."""
        try:
            value: T = self._values[setting.name]
        except KeyError:
            value = self._values[setting.name] = setting.kind.parse(setting.default)
        return value

    def __setitem__(self, setting: Setting[T], value: T) -> None:
        self._values[setting.name] = value
        self._given.add(setting.name)
        for watcher in self._watchers.get(setting.name, ()):
            watcher(value)

    def choose(self, setting: Setting[T], value: T) -> None:
        """Set a value that the operator asked for. CONFIG REWRITE writes only such values."""
        self._chosen[setting.name] = value
        self.from_environment.discard(setting.name)
        self[setting] = value

    def is_derived(self, setting: Setting[Any]) -> bool:
        is_chosen = setting.name in self._chosen and self._chosen[setting.name] == self[setting]
        return self.is_given(setting) and not is_chosen

    def is_given(self, setting: Setting[Any]) -> bool:
        """Whether the value was stated rather than left at its default."""
        return setting.name in self._given

    def watch(self, setting: Setting[T], watcher: Callable[[T], object]) -> None:
        """Call `watcher` with the value now and after every change."""
        self._watchers.setdefault(setting.name, []).append(watcher)
        watcher(self[setting])

    def state(self, name: str, text: str) -> None:
        setting, value = self.parse(name, text)
        self.choose(setting, value)
        self.stated.add(setting.name)

    def assign(self, name: str, text: str) -> None:
        setting, value = self.parse(name, text)
        self[setting] = value

    def parse(self, name: str, text: str) -> tuple[Setting[Any], Any]:
        """The setting, and the value that `text` would give it. Raises ConfigError."""
        setting = find_setting(name)
        if setting is None:
            raise ConfigError(f"unknown setting '{name}'")
        try:
            return setting, setting.kind.update(self[setting], text)
        except ValueError as error:
            raise ConfigError(f"bad value for '{name}': {error}") from None
