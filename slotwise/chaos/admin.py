"""An operator's commands, which the timeline shows as faults for as long as they run."""

import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import redis

from slotwise.chaos.experiment import TIMEOUT_SECONDS, Experiment, Stuck
from slotwise.local.cluster import LocalCluster
from slotwise.local.fault_log import FaultKind
from slotwise.local.process import Process, python_command
from slotwise.local.testbed import Testbed
from slotwise.local.view import NodeLine, slot_of
from slotwise.primaries import PASSWORD_VARIABLE


def ask_to_take_over(cluster: Testbed, node: Process) -> None:
    """A planned failover. The node refuses unless it is a fit replica."""
    _ask(cluster, "handing over", node, "CLUSTER FAILOVER")


def next_primary(experiment: Experiment, key: bytes) -> NodeLine:
    """That of the shard after the key's own."""
    primaries = [entry for entry in experiment.watcher.view.entries if entry.slots]
    own = next(index for index, each in enumerate(primaries) if each.serves(slot_of(key)))
    return primaries[(own + 1) % len(primaries)]


def try_move(cluster: Testbed, experiment: Experiment, key: bytes, target: NodeLine) -> object:
    """Moves the key's slot. Returns the reply, or the error in its place."""
    source = experiment.watcher.shard(key)[0]
    return _ask(cluster, "moving slots", source, f"CLUSTER SETSLOT {slot_of(key)} NODE {target.id}")


def move(cluster: Testbed, experiment: Experiment, key: bytes) -> float:
    """Moves the key's slot to the next shard. Returns how many seconds that took."""
    start = time.monotonic()
    if (reply := try_move(cluster, experiment, key, next_primary(experiment, key))) != b"OK":
        raise Stuck(f"the move of {key.decode()} was answered with {reply!r}")
    return time.monotonic() - start


def run_cluster_command(cluster: LocalCluster, experiment: Experiment, *words: str) -> None:
    """Runs `slotwise cluster`."""
    url = urlsplit(cluster.url)
    address = f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
    credentials = {
        f"SLOTWISE_{name.upper().replace('-', '_')}": value
        for name, value in cluster.proxy.settings.items()
        if name.startswith("tls-")
    }
    with _shown(cluster, "moving slots", experiment.primary, f"slotwise cluster {words[0]}"):
        done = subprocess.run(
            [*python_command("slotwise.__main__"), "cluster", *words, "--address", address],
            env=os.environ | credentials | {PASSWORD_VARIABLE: cluster.password or ""},
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
        )
    if done.returncode:
        raise Stuck(done.stderr.decode(errors="replace").strip())


def _ask(cluster: Testbed, kind: FaultKind, node: Process, command: str) -> object:
    client = cluster.connect(node, protocol=2, socket_timeout=TIMEOUT_SECONDS)
    ask: Callable[..., Any] = client.execute_command
    try:
        with client, _shown(cluster, kind, node, command):
            return ask(*command.split())
    except redis.RedisError as error:
        return error


@contextmanager
def _shown(cluster: Testbed, kind: FaultKind, node: Process, order: str) -> Iterator[None]:
    [fault] = cluster.fault_log.begin(kind, [node])
    try:
        yield
    except (redis.TimeoutError, subprocess.TimeoutExpired):
        raise Stuck(f"waited {TIMEOUT_SECONDS:g} s for {order}") from None
    finally:
        fault.end = time.monotonic()
