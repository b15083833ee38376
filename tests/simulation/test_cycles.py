"""Failovers, disk faults, transactions and slot moves leave no reference cycle behind."""

import pytest

from tests.simulation.machine import Machine
from tests.simulation.runs import run_seed
from tests.support.cycles import cycles, keep_garbage, stop_keeping_garbage

SEEDS = [*range(1, 16), 41, 42, 43, 102, 121]


@pytest.fixture
def remains(monkeypatch):
    """Keeps each process that ends, with its connections: the system would free all of that."""
    kept, end_process = [], Machine._end_process

    def keep(machine):
        kept.append((machine.process, end_process(machine)))
        return kept[-1][1]

    monkeypatch.setattr(Machine, "_end_process", keep)
    yield kept
    stop_keeping_garbage()


def test_a_node_leaves_no_cycles(remains):
    keep_garbage()
    remains.extend(map(run_seed, SEEDS))
    assert cycles() == set()
