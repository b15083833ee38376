"""One seed's run: a cluster's shape, its workloads, its faults and the checks afterwards."""

import gc
import logging
import traceback
from contextlib import contextmanager
from random import Random

from tests.simulation.appends import Appends
from tests.simulation.bank import Bank
from tests.simulation.faults import FAULTS, Nemesis
from tests.simulation.moving import Moves
from tests.simulation.pipelines import Pipelines
from tests.simulation.proxies import ProxyMachine
from tests.simulation.proxy_bank import ProxyBank
from tests.simulation.proxy_faults import PROXY_FAULTS
from tests.simulation.proxy_stories import PROXY_STORIES, ProxyStage
from tests.simulation.simulation import Simulation
from tests.simulation.stories import STORIES, Stage
from tests.simulation.subscribers import Subscribers

# Shards, replicas of each, and spares.
SHAPES = [(1, 2, 0), (1, 2, 0), (1, 1, 1), (1, 1, 1), (2, 1, 0), (1, 1, 0)]
SETTINGS = [
    *[{}, {"auto_aof_rewrite_min_size": 500, "auto_aof_rewrite_percentage": 20}] * 3,
    {"durability": "async"},
    {"min_replicas_to_write": 1},
]
DURABLE_SETTINGS = [each for each in SETTINGS if "durability" not in each]
WORKLOADS = [Appends]
BANK_SHAPES = [(2, 1, 0), (2, 1, 0), (3, 1, 0)]
MOVE_SHAPES = [*BANK_SHAPES, (1, 1, 2)]
PROXY_SETTINGS = [
    {"pipeline_order": order, "proxy_hold_timeout": milliseconds}
    for order in ("strict", "strict", "per-shard")
    for milliseconds in (100, 10_000)
]

_FAULTS_PER_RUN = 6
_SEEDS_PER_STORY = 5
_SEEDS_PER_MOVES = 20
_SEEDS_PER_BANK = 10
_SEEDS_PER_PROXIES = 20
_SEEDS_PER_PROXY_STORY = 40


class _Recorder(logging.Handler):
    def __init__(self, sim):
        super().__init__()
        self.sim = sim

    def emit(self, record):
        self.sim.note(f"{self.sim.running}: {record.getMessage()}")
        if record.exc_info:
            raise record.exc_info[1]


@contextmanager
def recording(sim):
    """The nodes' log goes to `sim.log`, whose end is added to a failure."""
    logger, recorder = logging.getLogger("slotwise"), _Recorder(sim)
    logger.addHandler(recorder)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    # A run's objects all die together, so one collection afterwards does for them.
    gc.disable()
    try:
        yield sim
    except Exception as failure:
        failure.add_note("\n".join([f"The log of seed {sim.seed} ends:", *sim.log[-80:]]))
        raise
    finally:
        logger.removeHandler(recorder)
        logger.setLevel(logging.NOTSET)
        logger.propagate = True
        gc.enable()


def run_seed(seed):
    """Raises if a promise is broken. Returns the simulation."""
    turn, rest = divmod(seed, _SEEDS_PER_STORY)
    if rest == 0:
        return _run_story(seed, *STORIES[turn % len(STORIES)])
    if seed % _SEEDS_PER_BANK == 1:
        return _run_random_faults(seed, BANK_SHAPES, [{}], [Bank])
    if seed % _SEEDS_PER_MOVES == 2:
        return _run_random_faults(seed, MOVE_SHAPES, SETTINGS, [Moves, Appends])
    if seed % _SEEDS_PER_MOVES == 3:
        return _run_random_faults(seed, MOVE_SHAPES, [{}], [Moves, Bank])
    if seed % _SEEDS_PER_PROXIES == 4:
        workloads = [ProxyBank, Pipelines, Subscribers]
        return _run_random_faults(seed, BANK_SHAPES, DURABLE_SETTINGS, workloads, has_proxies=True)
    if seed % _SEEDS_PER_PROXIES == 14:
        workloads = [Moves, ProxyBank, Pipelines, Subscribers]
        return _run_random_faults(seed, MOVE_SHAPES, [{}], workloads, has_proxies=True)
    if seed % _SEEDS_PER_PROXY_STORY == 9:
        story = PROXY_STORIES[seed // _SEEDS_PER_PROXY_STORY % len(PROXY_STORIES)]
        return _run_proxy_story(seed, story)
    return _run_random_faults(seed, SHAPES, SETTINGS, WORKLOADS)


def failure_of(seed):
    try:
        run_seed(seed)
    except Exception as failure:
        place = traceback.extract_tb(failure.__traceback__)[-1]
        reason = str(failure).partition("\n")[0]
        return f"seed {seed}: {type(failure).__name__} in {place.name}: {reason}"
    return None


def _run_story(seed, tell, shape):
    with recording(Simulation(seed, *shape)) as sim:
        sim.note(f"story {tell.__name__}")
        appends = Appends(sim)
        # A story makes every request itself.
        appends.stop()
        tell(Stage(sim.start(), appends))
        sim.converge()
        appends.check()
    return sim


def _run_proxy_story(seed, tell):
    with recording(Simulation(seed, 3, 1)) as sim:
        sim.note(f"story {tell.__name__}")
        for _ in range(2):
            ProxyMachine(sim, pipeline_order="strict", proxy_hold_timeout=10_000).start()
        stage = ProxyStage(sim.start())
        stage.begin()
        tell(stage)
        sim.heal()
        for proxy in sim.proxies:
            proxy.start()
        stage.drain()
        sim.converge()
        stage.check()
    return sim


def _run_random_faults(seed, shapes, choices, workloads, has_proxies=False):
    random = Random(f"shape {seed}")
    shape, settings = random.choice(shapes), random.choice(choices)
    with recording(Simulation(seed, *shape, **settings)) as sim:
        sim.note(f"shape {shape}, settings {settings}")
        for _ in range(random.randint(1, 2) if has_proxies else 0):
            proxy = ProxyMachine(sim, **random.choice(PROXY_SETTINGS))
            sim.note(f"proxy {proxy}, settings {proxy.settings}")
        for workload in workloads:
            workload(sim)
        for machine in sim.machines + sim.proxies:
            machine.start()
        if random.random() < 0.9:
            sim.wait(sim.is_settled, "the cluster to form")
        for workload in sim.workloads:
            workload.start()
        nemesis = Nemesis(sim, _FAULTS_PER_RUN, FAULTS | PROXY_FAULTS if has_proxies else FAULTS)
        nemesis.rage()
        for workload in sim.workloads:
            workload.stop()
        nemesis.repair_all()
        for workload in sim.workloads:
            workload.drain()
        sim.converge()
        for workload in sim.workloads:
            workload.check()
    return sim
