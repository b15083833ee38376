"""The fixtures `slotwise_cluster` and `slotwise_experiment`, for users' tests."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from slotwise.chaos.experiment import Experiment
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


@pytest.fixture
def slotwise_experiment(
    request: pytest.FixtureRequest,
    slotwise_cluster: "LocalCluster",
    tmp_path_factory: pytest.TempPathFactory,
) -> Callable[..., AbstractContextManager["Experiment"]]:
    """`with slotwise_experiment():` runs the checked workload of `slotwise chaos` on
    slotwise_cluster, writes a report, and fails the test on a violation."""
    from slotwise.chaos.checked import checked_experiment

    def begin(**options: Any) -> AbstractContextManager["Experiment"]:
        out = options.pop("out", None) or tmp_path_factory.mktemp("slotwise-report")
        return checked_experiment(slotwise_cluster, out, **{"name": request.node.name, **options})

    return begin
