"""The scenarios that move slots."""

import os
import subprocess
from random import Random
from urllib.parse import urlsplit

import trio
from trio.to_thread import run_sync as in_thread

from slotwise.chaos.injector import ExperimentAborted, FaultInjector
from slotwise.chaos.options import Options
from slotwise.local.cluster import LocalCluster
from slotwise.local.process import python_command
from slotwise.primaries import PASSWORD_VARIABLE

_BREAKS = 4


async def move_keys(injector: FaultInjector, _: Options) -> None:
    for key in injector.clients.workload.keys * 2:
        await _move(injector, key)
        await injector.until_new_primary_is_ahead()


async def break_moves(injector: FaultInjector, options: Options) -> None:
    """A whole move goes first, to learn how long one takes, and last, to show none is stuck."""
    random, key = Random(options.seed), injector.clients.workload.busy_keys[0]
    seconds = await _move(injector, key)
    for turn in range(_BREAKS):
        await injector.until_new_primary_is_ahead()
        target = injector.next_shard(key)
        victim = injector.cluster.node(target) if turn % 2 else injector.busy_shard[0]
        assert victim is not None
        async with trio.open_nursery() as tasks:
            tasks.start_soon(injector.move, key, target)
            await trio.sleep(random.uniform(0, seconds))
            await injector.kill(victim)
            await injector.until_new_primary_is_ahead()
            await injector.restart(victim)
        await injector.until_healthy()
    await _move(injector, key)


async def resize(injector: FaultInjector, options: Options) -> None:
    cluster = injector.cluster
    assert isinstance(cluster, LocalCluster)
    for _ in range(options.replicas + 1):
        injector.clients.watcher.follow(await in_thread(cluster.add_node))
    await injector.until_healthy()
    await _command(injector, cluster, "add-shard")
    await injector.until_new_primary_is_ahead()
    leaving = injector.busy_shard
    await _command(injector, cluster, "remove-shard", f"{leaving[0].host}:{leaving[0].port}")
    await injector.until_new_primary_is_ahead()
    for node in leaving:
        await in_thread(cluster.retire_node, node)


async def _move(injector: FaultInjector, key: bytes) -> float:
    start = trio.current_time()
    if (reply := await injector.move(key, injector.next_shard(key))) != b"OK":
        raise ExperimentAborted("stuck", f"the move of {key.decode()} was answered with {reply!r}")
    return trio.current_time() - start


async def _command(injector: FaultInjector, cluster: LocalCluster, *words: str) -> None:
    """Runs `slotwise cluster` as an operator would."""
    url = urlsplit(cluster.url)
    address = f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
    credentials = {
        f"SLOTWISE_{name.upper().replace('-', '_')}": value
        for name, value in cluster.proxy.settings.items()
        if name.startswith("tls-")
    }
    with injector.awaiting("moving slots", injector.busy_shard[0], f"slotwise cluster {words[0]}"):
        done = await trio.run_process(
            [*python_command("slotwise.__main__"), "cluster", *words, "--address", address],
            env=os.environ | credentials | {PASSWORD_VARIABLE: cluster.password or ""},
            stdout=subprocess.DEVNULL,
            capture_stderr=True,
            check=False,
        )
    if done.returncode:
        raise ExperimentAborted("stuck", done.stderr.decode(errors="replace").strip())
