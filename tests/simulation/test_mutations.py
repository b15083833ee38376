"""`python -m tests.simulation.mutations` tries every rule. These are the quickest to notice."""

import pytest

from tests.simulation.mutations import RULES, first_failure, mutated_sources


@pytest.mark.parametrize("rule", RULES)
def test_each_mutation_still_applies(rule):
    for path, source in mutated_sources(rule).items():
        compile(source, path, "exec")


@pytest.mark.parametrize(
    "rule",
    [
        "commit-on-every-in-sync-copy",
        "txn-locks-are-exclusive",
        "proxy-writes-wait-for-resume",
        "proxy-waits-between-shards",
    ],
)
def test_the_simulator_notices_the_loss_of_a_rule(rule):
    """By a broken promise, and not by a crash of the edited code."""
    assert "AssertionError" in (first_failure(rule) or "no seed failed")
