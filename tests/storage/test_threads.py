import contextlib
import errno
import os
import select

import pytest

from slotwise.node.storage import ring
from slotwise.node.storage.threads import CommitWorker, ThreadWorker
from slotwise.node.system.disk import RealDisk, RealFile
from slotwise.node.wire.reactor import Reactor
from tests.support.processes import wait_until

NO_SUCH_CALL = 100_000


@pytest.fixture
def reactor():
    return Reactor()


@pytest.fixture(params=["allowed", "forbidden", "refused"])
def worker(request, reactor, monkeypatch):
    """With io_uring, without it, and with a ring that takes no call."""
    if request.param == "forbidden":
        monkeypatch.setattr(ring, "_SETUP", NO_SUCH_CALL)
    elif request.param == "refused":
        monkeypatch.setattr(ring, "_ENTER", NO_SUCH_CALL)
    worker = CommitWorker(reactor)
    if request.param == "allowed" and worker.ring is None:
        pytest.skip("this machine forbids io_uring")
    return worker


@pytest.fixture
def file(tmp_path):
    with contextlib.closing(RealDisk(tmp_path)) as disk, contextlib.closing(disk.create("f")) as f:
        yield f


@pytest.fixture
def pipe():
    reading, writing = os.pipe()
    yield RealFile(writing)
    os.close(reading), os.close(writing)


def sync(reactor, worker, *files):
    reports = []
    for file in files:
        worker.sync(file, 1, reports.append)
    assert reports == []
    wait_until(lambda: reactor.turn(0.1) and len(reports) == len(files))
    return [report and report.errno for report in reports]


def test_a_signal_that_an_inner_turn_has_taken_is_no_error(reactor):
    worker, reports = ThreadWorker(reactor), []
    worker.run(lambda: None, reports.append)
    wait_until(lambda: reactor.turn(0.1) and reports)
    worker.ready(select.EPOLLIN)
    assert reports == [None]


def test_each_sync_reports_its_own_outcome(reactor, worker, file, pipe):
    for position in range(5):
        file.write(position, b"x")
        assert sync(reactor, worker, file) == [None]
        assert sync(reactor, worker, pipe) == [errno.EINVAL]
        assert sync(reactor, worker, file) == [None]


def test_syncs_may_overlap(reactor, worker, file, pipe):
    assert set(sync(reactor, worker, file, pipe)) == {None, errno.EINVAL}


def test_a_bug_in_what_follows_a_sync_stops_the_node(reactor, worker, file):
    worker.sync(file, 1, lambda error: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        wait_until(lambda: reactor.turn(0.1) and False)


def test_a_call_that_the_kernel_refused_does_not_run_later(reactor, file, pipe, monkeypatch):
    worker = CommitWorker(reactor)
    with monkeypatch.context() as patch:
        patch.setattr(ring, "_ENTER", NO_SUCH_CALL)
        assert sync(reactor, worker, file) == [None]
    assert sync(reactor, worker, pipe) == [errno.EINVAL]
    assert sync(reactor, worker, file) == [None]
