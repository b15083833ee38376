import contextlib
import errno
import os
import select
import threading
import time

import pytest

from slotwise.node.storage.threads import ThreadWorker
from slotwise.node.system.disk import RealDisk
from slotwise.node.system.real_file import RealFile
from slotwise.node.wire.reactor import Reactor
from tests.support.processes import wait_until


@pytest.fixture
def reactor():
    return Reactor()


@pytest.fixture
def worker(reactor):
    return ThreadWorker(reactor)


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
        worker.run(file.sync, reports.append)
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


def test_syncs_report_in_order(reactor, worker, file, pipe):
    assert sync(reactor, worker, file, pipe) == [None, errno.EINVAL]


def test_a_bug_in_what_follows_a_sync_stops_the_node(reactor, worker, file):
    worker.run(file.sync, lambda error: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        wait_until(lambda: reactor.turn(0.1) and False)


def thread_of(reactor, worker, work=lambda: None):
    threads, reports = [], []
    worker.run_or_call(lambda: (threads.append(threading.current_thread()), work()), reports.append)
    wait_until(lambda: reports or (reactor.turn(0.1) and reports))
    return threads[0]


def wait_until_it_calls_here(reactor, worker):
    wait_until(lambda: thread_of(reactor, worker) is threading.current_thread())


def test_the_caller_makes_a_call_itself_only_after_a_quick_one(reactor, worker):
    here = threading.current_thread()
    assert thread_of(reactor, worker) is not here
    wait_until_it_calls_here(reactor, worker)
    thread_of(reactor, worker, lambda: time.sleep(0.002))
    assert thread_of(reactor, worker) is not here


def test_a_call_never_overtakes_one_that_the_thread_has(reactor, worker):
    wait_until_it_calls_here(reactor, worker)
    may_end, order = threading.Event(), []
    worker.run(may_end.wait, lambda error: order.append("first"))
    worker.run_or_call(lambda: None, lambda error: order.append("second"))
    may_end.set()
    wait_until(lambda: reactor.turn(0.1) and len(order) == 2)
    assert order == ["first", "second"]
