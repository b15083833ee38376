"""A Redis-compatible sharded cluster."""

# Not that of `typing`, whose import would double the cost of a health check.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from slotwise.chaos.checked import checked_experiment
    from slotwise.chaos.experiment import Experiment
    from slotwise.chaos.scenario import scenario
    from slotwise.local.cluster import LocalCluster

__all__ = ["Experiment", "LocalCluster", "checked_experiment", "scenario"]

_MODULES = {
    "Experiment": "slotwise.chaos.experiment",
    "LocalCluster": "slotwise.local.cluster",
    "checked_experiment": "slotwise.chaos.checked",
    "scenario": "slotwise.chaos.scenario",
}


def __getattr__(name: str) -> object:
    # Imported on use: servers import this package too, and must not load the client library.
    if name in _MODULES:
        from importlib import import_module

        return getattr(import_module(_MODULES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
