"""A Redis-compatible sharded cluster."""

# Not that of `typing`, whose import would double the cost of a health check.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from slotwise.local.cluster import LocalCluster

__all__ = ["LocalCluster"]


def __getattr__(name: str) -> object:
    # Imported on use: servers import this package too, and must not load the client library.
    if name == "LocalCluster":
        from slotwise.local.cluster import LocalCluster

        return LocalCluster
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
