"""Turns the arguments of `slotwise chaos` into scenarios and systems, before any cluster starts.

Each function raises ValueError or LaunchError for a wrong one.
"""

import shutil
from difflib import get_close_matches
from pathlib import Path

from slotwise.chaos import scenarios as built_in
from slotwise.chaos.redis_cluster import check_settings, name_of
from slotwise.chaos.scenario import Scenario, load_file, scenarios_in
from slotwise.chaos.systems import OWN_NAME, System
from slotwise.local.config_file import declare_settings
from slotwise.node.config.settings import SETTINGS, ConfigError, find_setting
from slotwise.node.config.sources import load_config

BUILT_IN = scenarios_in(built_in)

_DEFAULT = ("kill", "freeze", "lagging-replica", "restart", "restart-all", "partition")
_FEWEST_NODES = 3
_NOT_SETTINGS = {"dir", "directory", "port", "relays", "seeds", "cluster-enabled", "logfile"}
_OPTIONS = "workload shards replicas seed seconds run run-wait warm-up against against-setting out"


def choose_scenarios(words: tuple[str, ...]) -> list[Scenario]:
    chosen: dict[str, Scenario] = {}
    for word in dict.fromkeys(words or _DEFAULT):
        file, _, name = word.partition("::")
        if file.endswith(".py"):
            known = load_file(Path(file))
        else:
            known, name = BUILT_IN, word
        for each in [name.replace("_", "-")] if name or known is BUILT_IN else known:
            if each not in known:
                raise ValueError(f"there is no scenario {name!r}; choose from {', '.join(known)}")
            if each in chosen:
                raise ValueError(f"two scenarios are named {each}")
            chosen[each] = known[each]
    return list(chosen.values())


def own_system(shards: int, replicas: int, keywords: dict[str, str]) -> System:
    if shards * (replicas + 1) < _FEWEST_NODES:
        raise ValueError(f"failover needs {_FEWEST_NODES} nodes or more")
    settings = {name.replace("_", "-"): value for name, value in keywords.items()}
    if taken := _NOT_SETTINGS & settings.keys():
        raise ValueError(f"--{min(taken)} does not apply to a throwaway cluster")
    declare_settings()
    for name in settings:
        if find_setting(name) is None:
            similar = get_close_matches(name, [*_OPTIONS.split(), *SETTINGS], 1)
            advice = "".join(f"; did you mean --{each}?" for each in similar)
            raise ValueError(f"--{name} is neither an option nor a setting{advice}")
    try:
        load_config([f"--{name}={value}" for name, value in settings.items()])
    except ConfigError as error:
        raise ValueError(error) from None
    return System(OWN_NAME, shards, replicas, settings)


def other_systems(own: System, servers: tuple[Path, ...], lines: tuple[str, ...]) -> list[System]:
    if not all("=" in each and "\n" not in each for each in lines):
        raise ValueError("--against-setting takes NAME=VALUE")
    if lines and not servers:
        raise ValueError("--against-setting needs --against")
    settings = dict(each.split("=", 1) for each in lines)
    found = [Path(shutil.which(server) or server).absolute() for server in servers]
    by_name = {name_of(server): server for server in found}
    if len(by_name) < len(found):
        raise ValueError("two servers of --against have the same name and version")
    for server in found if settings else ():
        check_settings(server, settings)
    shape = own.shards, own.replicas
    return [System(name, *shape, settings, server) for name, server in by_name.items()]
