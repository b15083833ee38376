"""The disk that a launched node is given, beside the simulator's model of one."""

import errno
import tempfile
import threading
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slotwise.local.faulty_disk import FaultyDisk
from slotwise.local.machine import Machine
from tests.support.disk import MemoryDisk
from tests.support.processes import wait_until


class NothingSurvives:
    def choice(self, shares):
        return 0.0

    def random(self):
        return 0.5


@contextmanager
def started(files):
    with tempfile.TemporaryDirectory() as root:
        data = Path(root, "data")
        data.mkdir()
        for name, content in files.items():
            (data / name).write_bytes(content)
        machine = Machine(Path(root, "machine"), data)
        machine.before_start()
        with closing(FaultyDisk(machine.folder, data)) as disk:
            yield machine, disk, data


def contents(data):
    return {path.name: path.read_bytes() for path in data.iterdir()}


NAMES, SIZES = st.sampled_from("abc"), st.integers(0, 1500)
STEPS = st.one_of(
    st.tuples(st.sampled_from(["create", "remove", "sync"]), NAMES),
    st.tuples(st.just("rename"), NAMES, NAMES).filter(lambda step: step[1] != step[2]),
    st.tuples(st.just("write"), NAMES, SIZES, st.integers(1, 700).map(lambda n: b"%d," % n * n)),
    st.tuples(st.just("truncate"), NAMES, SIZES),
    st.just(("sync_names",)),
)


def take(disk, method, *arguments):
    if method == "create":
        disk.create(*arguments).close()
    elif method in ("remove", "sync_names"):
        getattr(disk, method)(*arguments)
    elif arguments[0] not in disk.names():
        return
    elif method == "rename":
        disk.rename(*arguments)
    else:
        with closing(disk.open(arguments[0])) as file:
            getattr(file, method)(*arguments[1:])


@settings(deadline=None, max_examples=40)
@given(st.lists(STEPS, min_size=8, max_size=30))
def test_a_power_cut_leaves_exactly_what_was_synced(steps):
    files = {"a": b"old" * 300, "b": b""}
    model = MemoryDisk(files)
    with started(files) as (machine, disk, data):
        for step in steps:
            take(model, *step)
            take(disk, *step)
        assert contents(data) == model.contents()
        model.cut_power(NothingSurvives())
        machine.drop_unsynced()
        assert contents(data) == model.contents()


def test_a_slow_sync_covers_no_later_write_and_ends_with_the_fault():
    with started({"a": bytes(1024)}) as (machine, disk, data), ExitStack() as cleanup:
        file = cleanup.enter_context(closing(disk.open("a")))
        file.write(0, b"early")
        machine.faults.sync_delay = 1000
        sync = threading.Thread(target=file.sync, daemon=True)
        sync.start()
        wait_until(lambda: not file._content.end)
        file.write(512, b"late")
        assert sync.is_alive()
        machine.faults.clear()
        sync.join()
        machine.drop_unsynced()
        assert contents(data) == {"a": b"early".ljust(1024, b"\0")}


def test_a_full_disk_refuses_only_growth():
    with started({"a": b"12345"}) as (machine, disk, data), closing(disk.open("a")) as file:
        machine.faults.is_disk_full = True
        file.write(1, b"ab", b"cd")
        for grow in (lambda: file.write(4, b"xy"), lambda: file.allocate(6)):
            with pytest.raises(OSError) as refusal:
                grow()
            assert refusal.value.errno == errno.ENOSPC
        assert contents(data) == {"a": b"1abcd"}
