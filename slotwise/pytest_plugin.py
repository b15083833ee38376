"""The `slotwise_cluster` fixture, for users' tests."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from slotwise.local.cluster import LocalCluster


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "slotwise(**arguments): arguments for the LocalCluster of slotwise_cluster."
    )


@pytest.fixture
def slotwise_cluster(request: pytest.FixtureRequest) -> Iterator["LocalCluster"]:
    """A running LocalCluster of the test's own. Its logs stay in pytest's temporary directory."""
    # Imported here, as every pytest run in the user's environment loads this plugin.
    from slotwise.local.cluster import LocalCluster

    marker = request.node.get_closest_marker("slotwise")
    shape, arguments = (marker.args, marker.kwargs) if marker else ((), {})
    directory = request.getfixturevalue("tmp_path_factory").mktemp("slotwise")
    with LocalCluster(*shape, **{"directory": directory, **arguments}) as cluster:
        yield cluster
