"""A larger cluster costs an ordinary node no more traffic, and fails over as fast."""

from tests.simulation.scale import TIMEOUT, survey


def test_only_the_leaders_traffic_grows_with_the_cluster():
    small, large = survey(12), survey(36)
    for situation, (outage, messages, at_leader, *_) in large.items():
        assert messages < 1.25 * small[situation][1]
        assert at_leader < 3.5 * small[situation][2]
        assert (outage or 0) < (TIMEOUT + 0.15 if "frozen" in situation else 0.13)
