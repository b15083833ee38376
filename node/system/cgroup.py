"""Reads the memory limit that the kernel enforces on this process, under cgroup v1 or v2."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_LIMIT_IN_STAT = re.compile(r"^hierarchical_memory_limit (\d+)$", re.MULTILINE)
_ESCAPE = re.compile(r"\\([0-7]{3})")


def memory_limit(process: Path = Path("/proc/self")) -> int:
    """In bytes: the lowest of its cgroup and those above. 0 if none is below the machine's size."""
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = [machine]
    with suppress(OSError):
        limits += [limit for folder in _cgroups(process) for limit in _limits_in(folder)]
    return min(limits) if min(limits) < machine else 0


def _cgroups(process: Path) -> Iterator[Path]:
    """The folders of its cgroups that may limit memory, and of their visible ancestors."""
    paths = {}
    for line in _read(process / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in _read(process / "mountinfo").split("\n"):
        place, _, source = line.partition(" - ")
        kind, options = source.partition(" ")[0], source.rpartition(" ")[2]
        if kind in paths and (kind == "cgroup2" or "memory" in options.split(",")):
            # A container has only its own part of the tree mounted.
            root, mount = (Path(_unescaped(field)) for field in place.split(" ")[3:5])
            if paths[kind].is_relative_to(root):
                below = paths[kind].relative_to(root)
                yield from (mount / each for each in (below, *below.parents))


def _limits_in(folder: Path) -> list[int]:
    """A cgroup v1's figure covers the ancestors that a container cannot see."""
    with suppress(OSError):
        return [int(word) for word in _read(folder / "memory.max").split() if word.isdecimal()]
    with suppress(OSError):
        return list(map(int, _LIMIT_IN_STAT.findall(_read(folder / "memory.stat"))))
    return []


def _read(path: Path) -> str:
    return os.fsdecode(path.read_bytes())


def _unescaped(field: str) -> str:
    return _ESCAPE.sub(lambda match: chr(int(match[1], 8)), field)
