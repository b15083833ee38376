"""One configuration file for all of the launcher's processes."""

import importlib
from dataclasses import dataclass, field
from pathlib import Path

from slotwise.local.errors import LaunchError
from slotwise.node.config.settings import SETTINGS, ConfigError
from slotwise.node.config.sources import load_config

# The launcher acts on these, or needs them to connect.
_SHARED = ("requirepass", "bind", "metrics-port", "cluster-secret", "memory-limit", "tls-")
_SHAPE = ("port", "shards", "replicas", "dir", "supervised")
# These suit one process only, so the file's values give way to the defaults.
_OF_ONE_PROCESS = (
    "pidfile",
    "unixsocket",
    "logfile",
    "cluster-port",
    "cluster-announce-port",
    "cluster-announce-tls-port",
    "cluster-announce-bus-port",
)


@dataclass
class ConfigFile:
    path: Path | None = None
    # What the file says of the cluster as a whole: those of `_SHAPE` that it states.
    shape: dict[str, str] = field(default_factory=dict)
    # To pass to each process beside the file.
    settings: dict[str, str] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)


def declare_settings() -> None:
    """Makes the settings of nodes and of proxies known in this process."""
    for module in ("slotwise.node.handlers.catalogue", "slotwise.proxy.settings"):
        importlib.import_module(module)


def read_config_file(path: Path) -> ConfigFile:
    """The environment overrides the file, as it does for a node. Raises LaunchError."""
    declare_settings()
    path = path.absolute()
    try:
        config = load_config([str(path)])
    except ConfigError as error:
        raise LaunchError(str(error)) from None
    stated = {
        name: each.kind.show(config[each])
        for name, each in SETTINGS.items()
        if name in config.stated
    }
    if stated.get("port") == "0":
        del stated["port"]
        if "tls-port" in stated:
            stated["port"] = stated.pop("tls-port")
    ignored = [
        name
        for name in _OF_ONE_PROCESS
        if name in stated and stated[name] != SETTINGS[name].default
    ]
    settings = {name: value for name, value in stated.items() if name.startswith(_SHARED)}
    settings |= {name: SETTINGS[name].default for name in ignored}
    if stated.get("aclfile"):
        # Each node has a `dir` of its own, from which it would look for the file.
        settings["aclfile"] = str(Path(stated.get("dir", "."), stated["aclfile"]).absolute())
    shape = {name: stated[name] for name in _SHAPE if name in stated}
    return ConfigFile(path, shape, settings, ignored)
