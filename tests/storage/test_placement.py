import contextlib
import os
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from slotwise.node.storage import placement
from slotwise.node.storage.placement import Placement, Sharing, Usage
from slotwise.node.storage.threads import CommitWorker
from slotwise.node.system.disk import RealFile
from slotwise.node.wire.reactor import Reactor
from tests.support.processes import wait_until

REVIEW_SECONDS = 0.025


class Node:
    """Commits at one rate with its threads apart, and at another with them together."""

    def __init__(self):
        self.usage = Usage(100.0, 0, 0.0)
        self.sharing = Sharing(self.usage)

    def run(self, seconds, rate, running):
        step = seconds, round(rate * seconds), running * seconds
        self.usage = Usage(*map(sum, zip(self.usage, step, strict=True)))
        if self.usage.seconds >= self.sharing.next_review:
            self.sharing.review(self.usage)

    def share_of(self, seconds, *, apart=3000, together=4000, running=0.7):
        """The part of that time in which the core is shared."""
        states = []
        for _ in range(round(seconds / REVIEW_SECONDS)):
            states.append(self.sharing.is_on)
            self.run(REVIEW_SECONDS, together if states[-1] else apart, running)
        return sum(states) / len(states)


def test_a_core_is_shared_while_that_speeds_commits_up():
    assert Node().share_of(10) > 0.95


@pytest.mark.parametrize("together", [2000, 3000, 3100])
def test_it_is_only_tried_now_and_then_if_it_gains_little(together):
    assert 0 < Node().share_of(60, together=together) < 0.01


@pytest.mark.parametrize("running", [0.2, 0.95])
def test_it_is_not_tried_by_an_engine_with_little_or_much_work(running):
    assert Node().share_of(10, running=running) == 0


def test_it_ends_once_there_are_cores_to_spare():
    node = Node()
    node.share_of(1)
    assert node.sharing.is_on
    node.share_of(2, apart=5000)
    assert node.share_of(10, apart=5000) < 0.02


def test_a_hiccup_starts_no_trial():
    node = Node()
    for _ in range(10):
        node.run(REVIEW_SECONDS, 1000, 0.5)
        assert node.share_of(0.1, running=0.95) == 0


def test_rare_syncs_start_no_trial():
    node = Node()
    for _ in range(10):
        node.run(0.9, 3000, 0.5)
        assert not node.sharing.is_on


def test_a_gain_is_found_after_a_long_time_without_one():
    node = Node()
    node.share_of(60, together=2000)
    node.share_of(4.1)
    assert node.share_of(10) > 0.95


def test_after_a_pause_it_is_tried_afresh():
    node = Node()
    node.share_of(5)
    node.run(0.8, 1, 0)
    assert not node.sharing.is_on
    assert node.share_of(0.1) == 0.5


@pytest.fixture
def threads():
    """A commit thread, and another."""
    stop = threading.Event()
    both = [threading.Thread(target=stop.wait) for _ in range(2)]
    for thread in both:
        thread.start()
    yield both
    stop.set()


@pytest.fixture
def sharing_placement(threads):
    made = Placement(threads[0])
    made.sharing = SimpleNamespace(is_on=True, next_review=0, review=lambda usage: None)
    return made


def cores_of(*threads):
    return [os.sched_getaffinity(each.native_id) for each in (*threads, threading.current_thread())]


def cores_of_kernel_threads():
    found = []
    for name in Path("/proc/self/task").glob("*/comm"):
        # An idle one may end at any time.
        with contextlib.suppress(OSError):
            if name.read_text().startswith("iou-wrk"):
                found.append(os.sched_getaffinity(int(name.parent.name)))
    return found


def test_only_the_commit_thread_follows_the_engine(sharing_placement, threads, monkeypatch):
    allowed = os.sched_getaffinity(0)
    for core in allowed:
        monkeypatch.setattr(placement, "_current_core", lambda core=core: core)
        sharing_placement.adjust(1)
        assert cores_of(*threads) == [{core}, allowed, allowed]
    sharing_placement.sharing.is_on = False
    sharing_placement.adjust(1)
    assert cores_of(*threads) == [allowed] * 3


def test_the_kernels_thread_follows_too(sharing_placement, tmp_path, monkeypatch):
    reactor, reports = Reactor(), []
    worker = CommitWorker(reactor)
    if worker.ring is None:
        pytest.skip("this machine forbids io_uring")
    with open(tmp_path / "f", "wb") as file:
        worker.sync(RealFile(file.fileno()), 1, reports.append)
        wait_until(lambda: reactor.turn(0.1) and reports)
    allowed = os.sched_getaffinity(0)
    monkeypatch.setattr(placement, "_current_core", lambda: min(allowed))
    sharing_placement.adjust(1)
    assert {min(allowed)} in cores_of_kernel_threads()
    sharing_placement.sharing.is_on = False
    sharing_placement.adjust(1)
    assert all(cores == allowed for cores in cores_of_kernel_threads())


def test_nothing_moves_without_a_list_of_threads(sharing_placement, threads, monkeypatch):
    monkeypatch.setattr(placement, "_THREADS", "/proc/self/missing")
    sharing_placement.adjust(1)
    assert cores_of(*threads) == [os.sched_getaffinity(0)] * 3


def test_a_thread_that_has_ended_holds_no_other_back(
    sharing_placement, threads, tmp_path, monkeypatch
):
    (tmp_path / str(threads[1].native_id)).mkdir()
    (tmp_path / str(threads[0].native_id)).mkdir()
    (tmp_path / str(threads[0].native_id) / "comm").write_text("python\n")
    allowed = os.sched_getaffinity(0)
    monkeypatch.setattr(placement, "_THREADS", str(tmp_path))
    monkeypatch.setattr(placement, "_current_core", lambda: min(allowed))
    sharing_placement.adjust(1)
    assert cores_of(*threads) == [{min(allowed)}, allowed, allowed]
