"""`slotwise up`: a cluster in the foreground."""

import signal
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from slotwise.local.cluster import LocalCluster
from slotwise.local.errors import LaunchError
from slotwise.local.process import Process
from slotwise.local.scaling import NodeFolderWatcher

_WATCH_SECONDS = 0.03


def up(
    *,
    shards: int | None = None,
    replicas: int | None = None,
    port: int = 6379,
    node_port: int = 7000,
    directory: Annotated[Path, Parameter(name="--dir")] = Path("slotwise-data"),
    restart_after: float = 3.0,
    **settings: Annotated[str, Parameter(allow_leading_hyphen=True)],
) -> None:
    """Run a cluster and its proxy on this machine, until Ctrl-C.

    Parameters
    ----------
    shards
        How many shards a new cluster has: 3 unless given.
    replicas
        How many replicas each shard of a new cluster has: 1 unless given.
    port
        The proxy's port for plain clients. The next one is for cluster-aware clients.
    node_port
        The first node's port. The others follow it, and each has its bus 10000 higher.
    directory
        Where the data and the logs are kept.
    restart_after
        How many seconds a dead process stays dead.
    settings
        Any setting of the nodes or the proxy, such as --maxmemory 1gb.
    """
    signal.signal(signal.SIGINT, _stop)
    signal.signal(signal.SIGTERM, _stop)
    cluster = LocalCluster(
        shards,
        replicas,
        directory=directory,
        port=port,
        node_port=node_port,
        relays=False,
        **settings,
    )
    try:
        cluster.start()
        with closing(NodeFolderWatcher(cluster)) as folders:
            # Loading a large data set takes as long as it takes.
            while not cluster.is_ready_or_failed():
                _follow(folders)
            print(_banner(cluster), flush=True)
            _keep_running(cluster, folders, restart_after)
    except LaunchError as error:
        sys.exit(f"slotwise up: {error}")
    finally:
        cluster.stop()


def _stop(*_: object) -> None:
    # A second signal ends the launcher at once, and its processes with it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    sys.exit(0)


def _banner(cluster: LocalCluster) -> str:
    layout, port = cluster.layout, cluster.proxy.port
    ports = [node.port for node in cluster.nodes]
    host = "" if cluster.host == "127.0.0.1" else f"-h {cluster.host} "
    tls = "--tls " if cluster.uses_tls else ""
    return (
        f"ready: redis-cli {tls}{host}-p {port} (cluster-aware clients: port {port + 1})\n"
        f"shards: {layout.shards}, replicas of each: {layout.replicas}, "
        f"nodes on ports {min(ports)}-{max(ports)}, data in {layout.root}"
    )


def _follow(folders: NodeFolderWatcher) -> None:
    for line in folders.follow():
        print(line, flush=True)
    time.sleep(_WATCH_SECONDS)


def _keep_running(cluster: LocalCluster, folders: NodeFolderWatcher, restart_after: float) -> None:
    died: dict[Process, float] = {}
    while True:
        for process in cluster.processes:
            if process.is_running:
                continue
            if process not in died:
                died[process] = time.monotonic()
                print(f"{process} stopped (see {process.log})", flush=True)
            if time.monotonic() >= died[process] + restart_after:
                del died[process]
                process.start()
                print(f"{process} restarted", flush=True)
        _follow(folders)
