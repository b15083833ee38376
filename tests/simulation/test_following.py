"""`python -m tests.simulation.following FIRST:END` runs more seeds."""

from tests.simulation.following import run_seed


def test_every_prefix_of_the_change_stream_is_consistent_under_faults():
    assert sum(run_seed(seed).changes for seed in range(1, 4)) > 100
