"""Faults that overlap at random. A seed fixes them and their times, but not how the nodes race."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from random import Random
from threading import Event, Lock
from typing import Literal

from slotwise.chaos import admin
from slotwise.chaos.experiment import Experiment
from slotwise.local.cluster import LocalCluster
from slotwise.local.process import Process
from slotwise.local.testbed import Testbed

Kind = Literal[
    "kill", "restart", "freeze", "partition", "delay", "failover", "move",
    "power cut", "one way", "slow disk", "full disk", "clock jump",
]  # fmt: skip

# How often each kind is drawn.
COMMON: dict[Kind, int] = {
    "kill": 3,
    "restart": 2,
    "freeze": 3,
    "partition": 3,
    "delay": 1,
    "failover": 1,
    "move": 3,
}
ALL: dict[Kind, int] = {
    **COMMON,
    "power cut": 5,
    "one way": 3,
    "slow disk": 3,
    "full disk": 3,
    "clock jump": 3,
}
_NETWORK = -1
_LONGEST_SYNC = 2.0
_LONGEST_JUMP = 86400.0
_LONGEST_DELAY = 0.1
_GAPS = ((0.1, 1.5), (2.5, 5.0))


@dataclass(frozen=True)
class MixStep:
    time: float
    kind: Kind
    # Indexes of the nodes. The one after the last is the proxy.
    targets: tuple[int, ...]
    seconds: float
    # From 0 to 1: the size or direction of the fault, or which key moves.
    draw: float

    @property
    def needs(self) -> list[int]:
        """A process, its machine and the network each have one fault at a time."""
        if self.kind in ("partition", "delay", "one way"):
            return [_NETWORK]
        if self.kind in ("slow disk", "full disk", "clock jump"):
            return sorted(_NETWORK - 1 - target for target in self.targets)
        return [] if self.kind in ("failover", "move") else sorted(self.targets)


def plan(
    seed: int, seconds: float, node_count: int, weights: dict[Kind, int] = COMMON
) -> list[MixStep]:
    random = Random(seed)
    steps: list[MixStep] = []
    taken_until: dict[int, float] = {}
    now = 0.0
    while now < seconds:
        [kind] = random.choices(list(weights), list(weights.values()))
        pool = range(node_count + (kind in ("kill", "restart")))
        size = min(random.choice((1, 1, 1, 1, 2, 3)), node_count - 1)
        length = random.uniform(0.2, 3.0) * (kind != "restart")
        step = MixStep(now, kind, tuple(random.sample(pool, size)), length, random.random())
        if all(taken_until.get(each, 0) <= now for each in step.needs):
            steps.append(step)
            taken_until |= dict.fromkeys(step.needs, now + length)
        # A move is short, so the next fault must follow closely to meet it. Lulls let the
        # cluster recover: faults prove little while it serves nothing.
        now += random.uniform(0, 0.05) if kind == "move" else random.uniform(*random.choice(_GAPS))
    return steps


def play(cluster: Testbed, experiment: Experiment, weights: dict[Kind, int]) -> None:
    options = experiment.options
    steps = plan(options.seed, options.seconds, len(cluster.nodes), weights)
    steps = [step for step in steps if isinstance(cluster, LocalCluster) or step.kind != "move"]
    is_proxy_used = options.workload != "direct"
    processes = cluster.processes if is_proxy_used else cluster.nodes
    # On a busy machine, a fault may not be over when the plan says.
    turns = {need: Lock() for step in steps for need in step.needs}
    is_given_up = Event()

    def take_in_turn(step: MixStep) -> None:
        with ExitStack() as held:
            for need in step.needs:
                held.enter_context(turns[need])
            targets = [processes[index] for index in step.targets if index < len(processes)]
            if not is_given_up.is_set() and (undo := _inject(cluster, experiment, step, targets)):
                is_given_up.wait(step.seconds)
                undo()

    start, taken = time.monotonic(), []
    with ThreadPoolExecutor(len(steps) + 1) as threads:
        try:
            for step in steps:
                time.sleep(max(start + step.time - time.monotonic(), 0))
                experiment.check()
                taken.append(threads.submit(take_in_turn, step))
            for each in taken:
                each.result()
        finally:
            is_given_up.set()


def _inject(
    cluster: Testbed, experiment: Experiment, step: MixStep, targets: list[Process]
) -> Callable[[], None] | None:
    """Returns what ends the fault, unless it is over."""
    match step.kind:
        case "kill" | "restart":
            cluster.kill(*targets)
            return partial(cluster.restart, *targets)
        case "power cut":
            cluster.power_cut(*targets)
            return partial(cluster.restart, *targets)
        case "freeze":
            cluster.freeze(*targets)
            return partial(cluster.thaw, *targets)
        case "partition":
            cluster.partition(*targets)
            return cluster.heal
        case "one way":
            cluster.partition(*targets, only="outgoing" if step.draw < 0.5 else "incoming")
            return cluster.heal
        case "delay":
            cluster.delay(*targets, seconds=step.draw * _LONGEST_DELAY)
            return cluster.heal
        case "slow disk":
            cluster.slow_disk(*targets, seconds=round(step.draw**2 * _LONGEST_SYNC, 3))
        case "full disk":
            cluster.fill_disk(*targets)
        case "clock jump":
            cluster.jump_clock(*targets, seconds=round((2 * step.draw - 1) ** 3 * _LONGEST_JUMP, 1))
        case "failover":
            admin.ask_to_take_over(cluster, targets[0])
            return None
        case "move":
            keys = experiment.workload.keys + experiment.workload.accounts
            key = keys[int(step.draw**2 * len(keys))]
            admin.try_move(cluster, experiment, key, admin.next_primary(experiment, key))
            return None
    return partial(cluster.repair, *targets)
