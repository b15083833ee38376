"""The commands of `slotwise`. Each is imported only when it is used."""

import sys

from cyclopts import App

app = App(name="slotwise", help="A Redis-compatible sharded cluster.")


def _mount(target: str, name: str, summary: str) -> None:
    """The summary is for the list of commands. In the command's own help it would hide the
    docstring."""
    if sys.argv[1:2] == [name]:
        app.command(target, name=name)
    else:
        app.command(target, name=name, help=summary)


_mount("slotwise.up:up", "up", "Run a cluster and its proxy on this machine.")
_mount("slotwise.status.command:status", "status", "Show a cluster, and say what is wrong.")
_mount("slotwise.chaos.command:chaos", "chaos", "Run failover experiments.")
_mount("slotwise.resize:app", "cluster", "Add or remove shards and nodes, and move slots.")
_mount("slotwise.inbound.command:import_data", "import", "Load a running Redis, or its files.")
_mount("slotwise.outbound.command:export", "export", "Copy a cluster to an RDB file or a Redis.")
_mount("slotwise.backup.command:backup", "backup", "Save a snapshot, and every change after it.")
_mount("slotwise.backup.restore:restore", "restore", "Bring back any moment of a backup.")
_mount("slotwise.compare:compare", "compare", "Say whether two addresses hold the same data.")
_mount("slotwise.check:check", "check", "Examine a stopped node's directory.")
app.command(App(name="node", help="Run one node. `slotwise node --help` lists its settings."))
app.command(App(name="proxy", help="Run a proxy. `slotwise proxy --help` lists its settings."))
app.command(App(name="probe", help="Check that a local node or proxy is alive, or ready."))
