"""The experiments. Each undoes its faults before it returns."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import trio

from slotwise.chaos import mix, moves
from slotwise.chaos.injector import FaultInjector
from slotwise.chaos.options import Options, Workload

_LOYAL_SECONDS = 0.5
_LAG_SECONDS = 0.5
_LARGE_WRITE = 32 * 1024


@dataclass(frozen=True)
class Scenario:
    name: str
    summary: str
    play: Callable[[FaultInjector, Options], Awaitable[None]]
    needs_relays: bool = False
    # Overrides the one in the options.
    workload: Workload | None = None
    needs_moves: bool = False


async def _kill(injector: FaultInjector, _: Options) -> None:
    primary = injector.busy_shard[0]
    await injector.kill(primary)
    await injector.until_new_primary_is_ahead()
    await injector.restart(primary)


async def _freeze(injector: FaultInjector, _: Options) -> None:
    primary = injector.busy_shard[0]
    injector.freeze(primary)
    await injector.until_new_primary_is_ahead()
    # Their requests are waiting when it wakes, before it has heard that it was deposed.
    injector.clients.pin_to(primary)
    await trio.sleep(0.1)
    injector.thaw(primary)
    await trio.sleep(_LOYAL_SECONDS)
    injector.clients.stop_pinned()


async def _lagging_replica(injector: FaultInjector, _: Options) -> None:
    primary, *replicas = injector.busy_shard
    injector.clients.workload.write_size = _LARGE_WRITE
    injector.freeze(*replicas)
    await trio.sleep(_LAG_SECONDS)
    await injector.kill(primary)
    injector.thaw(*replicas)
    injector.clients.workload.write_size = 0
    await injector.until_new_primary_is_ahead()
    await injector.restart(primary)


async def _restart(injector: FaultInjector, _: Options) -> None:
    primary = injector.busy_shard[0]
    await injector.kill(primary)
    await injector.restart(primary)


async def _restart_all(injector: FaultInjector, _: Options) -> None:
    await injector.kill(*injector.cluster.nodes)
    await injector.restart(*injector.cluster.nodes)


async def _partition(injector: FaultInjector, _: Options) -> None:
    primary = injector.busy_shard[0]
    await injector.partition(primary)
    injector.clients.pin_to(primary)
    await injector.until_new_primary_is_ahead()
    await injector.heal()
    await trio.sleep(_LOYAL_SECONDS)
    injector.clients.stop_pinned()


async def _random(injector: FaultInjector, options: Options) -> None:
    cluster = injector.cluster
    steps = mix.plan(options.seed, options.seconds, len(cluster.nodes))
    steps = [step for step in steps if options.may_move_slots or step.kind != "move"]
    await mix.play(
        injector, steps, cluster.nodes if options.workload == "direct" else cluster.processes
    )


DEFAULT_SCENARIOS = (
    Scenario("kill", "A primary is killed with SIGKILL.", _kill),
    Scenario("freeze", "A primary is frozen with SIGSTOP, and resumed once replaced.", _freeze),
    Scenario(
        "lagging-replica",
        "A replica is frozen for 0.5 s under 32 KB writes. Its primary is killed as it resumes.",
        _lagging_replica,
    ),
    Scenario("restart", "A primary is killed and restarted at once.", _restart),
    Scenario("restart-all", "Every node is killed and restarted at once.", _restart_all),
    Scenario("partition", "A primary is cut off together with some clients.", _partition, True),
)
SCENARIOS = {
    scenario.name: scenario
    for scenario in (
        *DEFAULT_SCENARIOS,
        Scenario(
            "moves",
            "Each key's slot moves to another shard, twice.",
            moves.move_keys,
            needs_moves=True,
        ),
        Scenario(
            "broken-moves",
            "A slot's source or target is killed during its move, four times.",
            moves.break_moves,
            needs_moves=True,
        ),
        Scenario(
            "resize",
            "A shard is added, then the busiest is removed.",
            moves.resize,
            needs_moves=True,
        ),
        Scenario("random", "Faults overlap at random.", _random, True),
        Scenario("bank", "Money moves across shards under random faults.", _random, True, "bank"),
    )
}
