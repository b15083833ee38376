"""`slotwise up`: a cluster in the foreground."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Annotated, TextIO

from cyclopts import Parameter

from slotwise.local.cluster import LocalCluster
from slotwise.local.config_file import ConfigFile, read_config_file
from slotwise.local.errors import LaunchError
from slotwise.local.process import Process
from slotwise.local.scaling import NodeFolderWatcher
from slotwise.node.process.service_manager import READY, STOPPING, notify

_WATCH_SECONDS = 0.03
_PATIENCE_SECONDS = 4.0
_PORT = 6379
_FOLDER = "slotwise-data"


def up(
    file: Path | None = None,
    /,
    *,
    shards: int | None = None,
    replicas: int | None = None,
    port: int | None = None,
    node_port: int = 7000,
    directory: Annotated[Path | None, Parameter(name="--dir")] = None,
    restart_after: float = 3.0,
    **settings: Annotated[str, Parameter(allow_leading_hyphen=True)],
) -> None:
    """Run a cluster and its proxy on this machine, until Ctrl-C.

    Parameters
    ----------
    file
        A redis.conf for the nodes and the proxy. Options override it.
    shards
        How many shards a new cluster has: 3 unless given.
    replicas
        How many replicas each shard of a new cluster has: 1 unless given.
    port
        The proxy's port for plain clients: 6379 unless given. The next one is for cluster-aware
        clients.
    node_port
        The first node's port. The others follow it, and each has its bus 10000 higher.
    directory
        Where the data and the logs are kept: slotwise-data unless given, in the file's dir if any.
    restart_after
        How many seconds a dead process stays dead.
    settings
        Any setting of the nodes or the proxy, such as --maxmemory 1gb.
    """
    signal.signal(signal.SIGINT, _stop)
    signal.signal(signal.SIGTERM, _stop)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        stated = ConfigFile() if file is None else read_config_file(file)
        if stated.ignored:
            _say(f"not used, as each suits one process: {', '.join(stated.ignored)}", sys.stderr)
        numbers = {name: int(value) for name, value in stated.shape.items() if value.isdecimal()}
        supervised = settings.pop("supervised", stated.shape.get("supervised", "no"))
        cluster = LocalCluster(
            numbers.get("shards") if shards is None else shards,
            numbers.get("replicas") if replicas is None else replicas,
            directory=directory or Path(stated.shape.get("dir", ""), _FOLDER),
            port=numbers.get("port", _PORT) if port is None else port,
            node_port=node_port,
            relays=False,
            machine_faults=False,
            config_file=stated,
            **settings,
        )
        _run(cluster, restart_after, supervised)
    except LaunchError as error:
        sys.exit(f"slotwise up: {error}")


def _run(cluster: LocalCluster, restart_after: float, supervised: str) -> None:
    try:
        cluster.start()
        with closing(NodeFolderWatcher(cluster)) as folders:
            # Loading a large data set takes as long as it takes.
            with _saying_why(lambda: f"{cluster.obstacle}; logs are in {cluster.logs}"):
                while not cluster.is_ready_or_failed():
                    _follow(folders)
            _say(_banner(cluster))
            notify(supervised, READY)
            _keep_running(cluster, folders, restart_after)
    finally:
        notify(supervised, STOPPING)
        with _saying_why(partial(_still_running, cluster)):
            cluster.stop()


@contextmanager
def _saying_why(waits_for: Callable[[], str]) -> Iterator[None]:
    """If the block takes long, says what it waits for, and again whenever that has changed."""
    done = threading.Event()

    def watch() -> None:
        said = ""
        while not done.wait(_PATIENCE_SECONDS):
            if (reason := waits_for()) != said:
                _say(f"waiting for {reason}", sys.stderr)
                said = reason

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _still_running(cluster: LocalCluster) -> str:
    names = [str(process) for process in cluster.processes if process.is_running]
    return f"{', '.join(names)} to stop; a second Ctrl-C kills them"


def _say(line: str, stream: TextIO | None = None) -> None:
    # The terminal may have closed, which must not stop the cluster.
    with suppress(OSError):
        print(line, file=stream, flush=True)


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
        _say(line)
    time.sleep(_WATCH_SECONDS)


def _keep_running(cluster: LocalCluster, folders: NodeFolderWatcher, restart_after: float) -> None:
    died: dict[Process, float] = {}
    while True:
        for process in cluster.processes:
            if process.is_running:
                continue
            if process not in died:
                died[process] = time.monotonic()
                _say(f"{process} stopped (see {process.log})")
            if time.monotonic() >= died[process] + restart_after:
                del died[process]
                process.start()
                _say(f"{process} restarted")
        _follow(folders)
