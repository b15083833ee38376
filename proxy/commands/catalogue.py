"""Every module of the proxy's commands. Importing this fills `MULTISTEP_HANDLERS`."""

# ruff: noqa: F401
from slotwise.proxy.commands import (
    blocking,
    config,
    connection,
    fan_out,
    info,
    measurements,
    pubsub,
    scan,
    server,
    sync,
    topology,
    tracking,
    transactions,
)
