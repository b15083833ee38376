"""A hundred seeded runs. `python -m tests.simulation FIRST:END` runs more."""

import os
import subprocess
import sys

import pytest

from tests.simulation.runs import run_seed

SEEDS = 100
BATCH = 10


@pytest.mark.parametrize("first", range(0, SEEDS, BATCH))
def test_every_promise_holds_under_random_faults(first):
    for seed in range(first, first + BATCH):
        run_seed(seed)


@pytest.mark.parametrize("seed", range(289, 3000, 360))
def test_a_message_arrives_once_if_its_primary_dies_after_logging_the_reply(seed):
    assert "story a_primary_dies_with_a_message" in "".join(run_seed(seed).log)


def test_a_message_that_was_passed_on_does_not_come_back_from_the_log():
    assert "story every_node_restarts" in "".join(run_seed(329).log)


@pytest.mark.parametrize("seed", [7, 14], ids=["nodes", "proxies"])
def test_a_seed_replays_in_another_process_with_other_hashes(seed):
    command = [sys.executable, "-m", "tests.simulation", str(seed)]
    environment = os.environ | {"PYTHONHASHSEED": "12345"}
    replay = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert replay.stdout.splitlines() == run_seed(seed).log
