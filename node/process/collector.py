"""Keeps the cyclic collector from walking the data set, which would stall every client.

Long-lived objects must therefore break their own reference cycles.
"""

import gc

import trio

_YOUNG_OBJECTS = 10_000
_NEVER = 2**30
_CHECK_SECONDS = 0.02


def limit_to_young_objects() -> None:
    """Call inside Trio, once the modules are imported."""
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS, 10, _NEVER)
    if gc.get_threshold()[2] == _NEVER:
        gc.enable()
    else:
        # The incremental collector of early Python 3.14 has no such threshold. Left to itself,
        # it marks all that is reachable in one step.
        gc.disable()
        trio.lowlevel.spawn_system_task(_collect_young_objects)


async def _collect_young_objects() -> None:
    while True:
        await trio.sleep(_CHECK_SECONDS)
        if gc.get_count()[0] >= _YOUNG_OBJECTS:
            gc.collect(0)
