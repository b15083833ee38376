"""A node that is started on a directory with Redis's append-only files."""

import itertools
import random

import pytest

from slotwise.node.system.errors import StartError
from slotwise.node.wire.reply import encode_request
from tests.support.disk import MemoryDisk, PowerCut
from tests.support.local import words
from tests.support.processes import start_node, start_redis, wait_until
from tests.support.stored import StoredNode


def aof(*commands):
    return b"".join(encode_request(words(command)) for command in commands)


def test_its_files_are_loaded_once_and_left_as_they_are(tmp_path):
    with start_redis(tmp_path, appendonly="yes") as redis, redis.connect() as client:
        client("RPUSH list a"), client("SAVE"), client("BGREWRITEAOF")
        wait_until(lambda: b"aof_rewrite_in_progress:0" in client("INFO persistence"))
        client("RPUSH list b")
    files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for length in 3, 4:
        with start_node(tmp_path) as node, node.connect() as client:
            assert client("RPUSH list c") == length
    kept = [path for path in files if path.suffix != ".log"]
    assert all(path.read_bytes() == files[path] for path in kept)


@pytest.mark.parametrize("name", ["appendonly.aof", "mine.aof"])
def test_an_unfinished_transaction_is_left_out(name):
    content = aof("SET brief 1 PXAT 5", "INCR brief", "PERSIST brief", "MULTI", "DEL brief")
    assert StoredNode(MemoryDisk({name: content}), appendfilename="mine.aof")("GET brief") == b"2"


def test_a_power_cut_during_the_first_start_loses_nothing():
    for changes in itertools.count():
        disk = MemoryDisk({"appendonly.aof": aof("INCR k")})
        disk.changes_left = changes
        try:
            StoredNode(disk).work()
        except PowerCut:
            disk.cut_power(random.Random(changes))
            assert StoredNode(disk).work()("GET k") == b"1"
        else:
            assert changes > 5
            break


@pytest.mark.parametrize(
    ("content", "settings", "problem"),
    [
        (aof("SET k v"), {"appendonly": "no"}, "set appendonly yes to load it"),
        (aof("SET k v") + b"DEL k\r\n", {}, "at byte 27 is damaged"),
        (aof("VADD k VALUES 1 1 e"), {}, "VADD 'k' in database 0 is not supported"),
        (aof("SELECT 16", "SET k v"), {}, "needs a higher 'databases'"),
        (aof("SET k"), {}, "appendonly.aof: "),
    ],
)
def test_what_cannot_be_loaded_changes_nothing(content, settings, problem):
    disk = MemoryDisk({"appendonly.aof": content})
    with pytest.raises(StartError, match=problem):
        StoredNode(disk, **settings).work()
    assert disk.contents()["appendonly.aof"] == content and "manifest" not in disk.names()


@pytest.mark.parametrize("appendonly", ["yes", "no"])
def test_a_node_that_has_its_own_data_beside_that_of_redis_keeps_it(appendonly):
    node = StoredNode(appendonly=appendonly).work()
    node("SET k v"), node("SAVE" if appendonly == "no" else "PING")
    disk = MemoryDisk(node.disk.contents() | {"appendonly.aof": aof("DEL k")})
    assert StoredNode(disk, appendonly=appendonly).work()("GET k") == b"v"
