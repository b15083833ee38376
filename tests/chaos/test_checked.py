"""Experiments in a test, one after another on one node."""

from unittest.mock import Mock

import pytest

from slotwise import LocalCluster, checked_experiment
from slotwise.chaos import runner, summary


@pytest.fixture(scope="module")
def shared():
    with LocalCluster(1, 0, relays=False) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared, monkeypatch):
    monkeypatch.setattr(runner, "_COOL_SECONDS", 0)
    shared.restart(*(each for each in shared.processes if not each.is_running))
    shared.wait_until_ready()
    return shared


def test_a_loss_fails_the_test_and_names_the_report(cluster, tmp_path):
    with (
        pytest.raises(AssertionError, match=r"FAILED: .*lost") as failure,
        checked_experiment(cluster, tmp_path, warm_up=0) as experiment,
    ):
        cluster.connect(cluster.proxy).delete(experiment.key)
    assert f"{tmp_path}/report.html" in str(failure.value)
    assert "No fault was injected" in (tmp_path / "report.html").read_text()


def test_clients_that_cannot_start_raise_rather_than_hang(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("trio.run", Mock(side_effect=OSError("no descriptors")))
    with pytest.raises(OSError, match="no descriptors"), checked_experiment(cluster, tmp_path):
        pass


def test_a_flush_is_not_blamed_on_the_cluster(cluster, tmp_path):
    with checked_experiment(cluster, tmp_path, warm_up=0, must_pass=False) as experiment:
        cluster.connect(cluster.proxy).flushdb()
    assert summary.cells(experiment.result)["lost"] == "not checked"
    assert "a client ran FLUSHDB" in " ".join(summary.remarks(experiment.result))


def test_the_tests_own_error_is_raised_once_the_faults_are_undone(cluster, tmp_path):
    with (
        pytest.raises(KeyError) as failure,
        checked_experiment(cluster, tmp_path, warm_up=0, workload="proxy") as experiment,
    ):
        cluster.freeze(*cluster.nodes)
        raise KeyError("mine")
    assert cluster.is_ready() and experiment.result.measures.is_data_checked
    assert "scenario error" in failure.value.__notes__[0] and __file__ in failure.value.__notes__[0]


def test_a_wait_in_vain_says_for_what_and_under_which_faults(cluster, tmp_path):
    said = "stuck: waited 0 s for a miracle. Faults in force: node-1 frozen"
    with (
        pytest.raises(AssertionError, match=said),
        checked_experiment(cluster, tmp_path, warm_up=0) as experiment,
    ):
        cluster.freeze(*cluster.nodes)
        experiment.wait_until(lambda: False, "a miracle", seconds=0)


def test_a_crash_is_found_although_a_restart_follows(cluster, tmp_path):
    with (
        pytest.raises(AssertionError, match="crashed: proxy stopped by itself"),
        checked_experiment(cluster, tmp_path, warm_up=0),
    ):
        cluster.proxy.kill()
        cluster.restart(cluster.proxy)
