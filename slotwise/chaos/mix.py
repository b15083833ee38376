"""Faults that overlap at random. A seed fixes them and their times, but not how the nodes race."""

from collections import defaultdict
from contextlib import AsyncExitStack
from dataclasses import dataclass
from random import Random
from typing import Literal

import trio

from slotwise.chaos.injector import FaultInjector
from slotwise.local.process import Process

Kind = Literal["kill", "restart", "freeze", "partition", "delay", "failover", "move"]

_WEIGHTS: dict[Kind, int] = {
    "kill": 3,
    "restart": 2,
    "freeze": 3,
    "partition": 3,
    "delay": 1,
    "failover": 1,
    "move": 3,
}
_NETWORK = -1
_LONGEST_DELAY = 0.1
_GAPS = ((0.1, 1.5), (2.5, 5.0))


@dataclass(frozen=True)
class MixStep:
    time: float
    kind: Kind
    # Indexes of the nodes. The one after the last is the proxy.
    targets: tuple[int, ...]
    seconds: float
    # From 0 to 1: how long a delay is, or which key moves.
    draw: float

    @property
    def needs(self) -> list[int]:
        """A process, or the network, has one fault at a time."""
        if self.kind in ("partition", "delay"):
            return [_NETWORK]
        return [] if self.kind in ("failover", "move") else sorted(self.targets)


def plan(seed: int, seconds: float, node_count: int) -> list[MixStep]:
    random = Random(seed)
    steps: list[MixStep] = []
    taken_until: dict[int, float] = {}
    time = 0.0
    while time < seconds:
        [kind] = random.choices(list(_WEIGHTS), list(_WEIGHTS.values()))
        pool = range(node_count + (kind in ("kill", "restart")))
        size = min(random.choice((1, 1, 1, 1, 2, 3)), node_count - 1)
        length = random.uniform(0.2, 3.0) * (kind != "restart")
        step = MixStep(time, kind, tuple(random.sample(pool, size)), length, random.random())
        if all(taken_until.get(each, 0) <= time for each in step.needs):
            steps.append(step)
            taken_until |= dict.fromkeys(step.needs, time + length)
        # A move is short, so the next fault must follow closely to meet it. Lulls let the
        # cluster recover: faults prove little while it serves nothing.
        time += random.uniform(0, 0.05) if kind == "move" else random.uniform(*random.choice(_GAPS))
    return steps


async def play(injector: FaultInjector, steps: list[MixStep], processes: list[Process]) -> None:
    start = trio.current_time()
    # On a busy machine, a fault may not be over when the plan says.
    turns = defaultdict[int, trio.Lock](trio.Lock)

    async def take_in_turn(step: MixStep) -> None:
        async with AsyncExitStack() as held:
            for each in step.needs:
                await held.enter_async_context(turns[each])
            targets = [processes[index] for index in step.targets if index < len(processes)]
            await _take(injector, step, targets)

    async with trio.open_nursery() as faults:
        for step in steps:
            await trio.sleep_until(start + step.time)
            injector.check_for_crashes()
            faults.start_soon(take_in_turn, step)


async def _take(injector: FaultInjector, step: MixStep, targets: list[Process]) -> None:
    match step.kind:
        case "kill" | "restart":
            await injector.kill(*targets)
            await trio.sleep(step.seconds)
            await injector.restart(*targets)
        case "freeze":
            injector.freeze(*targets)
            await trio.sleep(step.seconds)
            injector.thaw(*targets)
        case "partition":
            await injector.partition(*targets)
            await trio.sleep(step.seconds)
            await injector.heal()
        case "delay":
            await injector.delay(*targets, seconds=step.draw * _LONGEST_DELAY)
            await trio.sleep(step.seconds)
            await injector.heal()
        case "failover":
            await injector.ask_to_take_over(targets[0])
        case "move":
            keys = injector.clients.workload.keys + injector.clients.workload.accounts
            key = keys[int(step.draw**2 * len(keys))]
            await injector.move(key, injector.next_shard(key))
