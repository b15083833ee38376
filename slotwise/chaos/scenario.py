"""A scenario is a function that injects faults. This declares one, and finds those of a file."""

import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, get_args, overload

from slotwise.chaos.experiment import Experiment
from slotwise.chaos.options import Workload
from slotwise.local.testbed import Testbed

# "network" and "machine" are `relays` and `machine_faults` of LocalCluster.
Need = Literal["failover", "network", "machine", "moves"]
Play = Callable[[Any, Experiment], None]

_SHAPE = "@slotwise.scenario above def name(cluster, experiment)"


@dataclass(frozen=True)
class Scenario:
    name: str
    summary: str
    play: Play
    # None if it does not say. It is then given all that the system has.
    needs: frozenset[Need] | None
    # Overrides the one in the options.
    workload: Workload | None

    def __call__(self, cluster: Testbed, experiment: Experiment) -> None:
        self.play(cluster, experiment)

    def may_need(self, need: Need) -> bool:
        return self.needs is None or need in self.needs


@overload
def scenario(play: Play, /) -> Scenario: ...
@overload
def scenario(
    *, needs: Collection[Need] | None = None, workload: Workload | None = None
) -> Callable[[Play], Scenario]: ...
def scenario(
    play: Play | None = None,
    /,
    *,
    needs: Collection[Need] | None = None,
    workload: Workload | None = None,
) -> Scenario | Callable[[Play], Scenario]:
    """Makes a scenario of a function. Its docstring's first paragraph goes into the report."""
    if not set(needs or ()) <= set(get_args(Need)):
        raise ValueError(f"`needs` is a list of any of {', '.join(get_args(Need))}")
    if workload not in (None, *get_args(Workload)):
        raise ValueError(f"the workloads are {', '.join(get_args(Workload))}")

    def declare(play: Play) -> Scenario:
        _check_shape(play)
        summary = " ".join((inspect.getdoc(play) or "").partition("\n\n")[0].split())
        declared = None if needs is None else frozenset(needs)
        return Scenario(play.__name__.replace("_", "-"), summary, play, declared, workload)

    return declare if play is None else declare(play)


def scenarios_in(module: ModuleType) -> dict[str, Scenario]:
    """Those that it defines, by name."""
    found = [each for each in vars(module).values() if isinstance(each, Scenario)]
    return {each.name: each for each in found if each.play.__module__ == module.__name__}


def load_file(path: Path) -> dict[str, Scenario]:
    """As with `python FILE`, it can import the modules beside it. Raises ValueError."""
    spec = importlib.util.spec_from_file_location(f"scenarios_of_{path.stem}", path.absolute())
    if not path.is_file() or spec is None or spec.loader is None:
        raise ValueError(f"there is no file {path}")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.absolute().parent))
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {each.lineno}" for each in frames if each.filename == spec.origin]
        raise ValueError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from None
    if not (found := scenarios_in(module)):
        raise ValueError(f"{path} has no scenario; write {_SHAPE}")
    return found


def _check_shape(play: Play) -> None:
    # Calling one of these would inject nothing, and pass.
    lazy = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
    try:
        inspect.signature(play).bind(None, None)
    except TypeError:
        raise TypeError(f"a scenario takes two arguments: {_SHAPE}") from None
    if any(is_kind(play) for is_kind in lazy):
        raise TypeError("a scenario is a plain function, without async or yield")
