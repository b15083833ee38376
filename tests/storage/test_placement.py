import os
import threading
from types import SimpleNamespace

import pytest

from node.storage import placement
from node.storage.placement import Placement, Sharing, Usage

REVIEW_SECONDS = 0.025


class Node:
    """Commits at one rate with its threads apart, and at another with them together."""

    def __init__(self):
        self.usage = Usage(100.0, 0, 0.0, 0.0)
        self.sharing = Sharing(self.usage)

    def review(self, seconds, rate, running, queued):
        step = seconds, round(rate * seconds), running * seconds, queued * seconds
        self.usage = Usage(*map(sum, zip(self.usage, step, strict=True)))
        self.sharing.review(self.usage)

    def share_of(self, seconds, *, apart=3000, together=4000, running=0.7, queued=0.3):
        """The part of that time in which the core is shared."""
        states = []
        for _ in range(round(seconds / REVIEW_SECONDS)):
            states.append(self.sharing.is_on)
            self.review(REVIEW_SECONDS, together if states[-1] else apart, running, queued)
        return sum(states) / len(states)


def test_a_core_is_shared_while_that_speeds_commits_up():
    assert Node().share_of(10) > 0.95


@pytest.mark.parametrize("together", [2000, 3000, 3100])
def test_it_is_only_tried_now_and_then_if_it_gains_little(together):
    assert 0 < Node().share_of(10, together=together) < 0.02


@pytest.mark.parametrize("load", [{"queued": 0.05}, {"running": 0.95}])
def test_it_is_not_tried_with_cores_to_spare_or_a_busy_engine(load):
    assert Node().share_of(10, **load) == 0


def test_it_ends_once_there_are_cores_to_spare():
    node = Node()
    node.share_of(1)
    assert node.sharing.is_on
    node.share_of(2, apart=5000, queued=0)
    assert node.share_of(10, apart=5000, queued=0) == 0


def test_a_hiccup_starts_no_trial():
    node = Node()
    for _ in range(10):
        node.review(REVIEW_SECONDS, 1000, 0.3, 0.5)
        assert node.share_of(0.1, queued=0) == 0


def test_rare_syncs_start_no_trial():
    node = Node()
    for _ in range(10):
        node.review(0.9, 3000, 0.5, 0.4)
        assert not node.sharing.is_on


@pytest.mark.parametrize("together", [2000, 4000])
def test_after_a_pause_it_is_tried_afresh(together):
    node = Node()
    node.share_of(5, together=together)
    node.review(0.8, 1, 0, 0)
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
def sharing_placement(threads, monkeypatch):
    monkeypatch.setattr(placement, "_REVIEW_SECONDS", 0)
    made = Placement(threads[0])
    made.sharing = SimpleNamespace(is_on=True, review=lambda usage: None)
    return made


def cores_of(*threads):
    return [os.sched_getaffinity(each.native_id) for each in (*threads, threading.current_thread())]


def test_only_the_commit_thread_follows_the_engine(sharing_placement, threads, monkeypatch):
    allowed = os.sched_getaffinity(0)
    for core in allowed:
        monkeypatch.setattr(placement, "_current_core", lambda core=core: core)
        sharing_placement.adjust(1)
        assert cores_of(*threads) == [{core}, allowed, allowed]
    sharing_placement.sharing.is_on = False
    sharing_placement.adjust(1)
    assert cores_of(*threads) == [allowed] * 3


def test_nothing_moves_without_the_kernels_figures(sharing_placement, threads, monkeypatch):
    monkeypatch.setattr(placement, "_THREADS", "/proc/self/missing")
    sharing_placement.adjust(1)
    assert cores_of(*threads) == [os.sched_getaffinity(0)] * 3
