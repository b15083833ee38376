"""Finds reference cycles that have become garbage. In a server, each of them is a leak."""

import gc
import os
import signal
from pathlib import Path
from types import FrameType, FunctionType

# These mark what is left over from defining a class or a decoder.
_MADE_ONCE = {
    "builtins.getset_descriptor",
    "msgspec._utils._get_class_mro_and_typevar_mappings.<locals>.inner",
}


def keep_garbage():
    """From now until `stop_keeping_garbage`, no collection frees anything."""
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)


def stop_keeping_garbage():
    gc.set_debug(0)
    gc.garbage.clear()


def cycles():
    """A description of each kind of cycle so far: the kinds of object that it runs through.
    Those that need one of the tests' own objects do not count."""
    gc.collect()
    objects = {id(each): each for each in gc.garbage if not _name(each).startswith("tests.")}
    edges = {
        key: [id(target) for target in gc.get_referents(each) if id(target) in objects]
        for key, each in objects.items()
    }
    rings = [ring for ring in _components(edges) if len(ring) > 1 or ring[0] in edges[ring[0]]]
    kinds = [{_name(objects[key]) for key in ring} for ring in rings]
    return {" ".join(sorted(kind)) for kind in kinds if not kind & _MADE_ONCE}


def report_on_signal(directory):
    """For a server: at each SIGUSR1, it writes down the cycles that it has made since the last."""

    def report(*_):
        draft = Path(directory, f"{os.getpid()}.draft")
        draft.write_text("\n".join(cycles()))
        stop_keeping_garbage()
        keep_garbage()
        draft.rename(draft.with_suffix(".cycles"))

    signal.signal(signal.SIGUSR1, report)


def _name(thing):
    if isinstance(thing, FrameType):
        return f"{thing.f_globals.get('__name__')}.{thing.f_code.co_qualname}"
    named = thing if isinstance(thing, FunctionType | type) else type(thing)
    return f"{named.__module__}.{named.__qualname__}"


def _components(edges):
    """The strongly connected ones, by Kosaraju's two walks."""
    backwards = {key: [] for key in edges}
    for key, targets in edges.items():
        for target in targets:
            backwards[target].append(key)
    unseen = set(edges)
    finished = [key for start in edges for key in _walk(start, edges, unseen)]
    unseen = set(edges)
    return [ring for start in reversed(finished) if (ring := _walk(start, backwards, unseen))]


def _walk(start, edges, unseen):
    """What `start` leads to, each after all that it leads to."""
    finished, path = [], [(None, iter([start]))]
    while path:
        _, targets = path[-1]
        target = next((each for each in targets if each in unseen), None)
        if target is None:
            finished.append(path.pop()[0])
        else:
            unseen.remove(target)
            path.append((target, iter(edges[target])))
    return finished[:-1]
