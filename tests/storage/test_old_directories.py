"""Every release must open what the earlier ones wrote. Add a folder for each new format, and
never change one.

Each holds every kind of state twice: in the snapshot under `old:`, and in the log under `new:`."""

from pathlib import Path

import pytest

from tests.support.disk import MemoryDisk
from tests.support.stored import StoredNode

FOLDERS = sorted(path.parent for path in (Path(__file__).parent / "releases").glob("*/manifest"))
IN_2100 = 4_102_444_800_000

EXPECTED = {
    "GET {}:string": b"text",
    "PEXPIRETIME {}:string": IN_2100,
    "GET {}:float": b"1.5",
    "BITCOUNT {}:bits": 1,
    "PFCOUNT {}:visitors": 3,
    "LRANGE {}:list 0 -1": [b"a", b"b"],
    "HMGET {}:hash f g": [b"1", b"2"],
    "HPEXPIRETIME {}:hash FIELDS 2 f g": [IN_2100, -1],
    "SMISMEMBER {}:set a b c": [1, 1, 0],
    "PEXPIRETIMEMEMBER {}:set a": IN_2100,
    "ZRANGE {}:zset 0 -1 WITHSCORES": [b"a", b"1", b"b", b"2.5"],
    "PEXPIRETIMEMEMBER {}:zset b": IN_2100,
    "XRANGE {}:stream - +": [[b"1-1", [b"f", b"v"]], [b"2-1", [b"f", b"w"]]],
    "XPENDING {}:stream readers": [1, b"1-1", b"1-1", [[b"reader", b"1"]]],
    "MGET {0}:multi {0}:script": [b"1", b"1"],
    "FCALL {}_answer 0": 42,
    "ACL DRYRUN {}_user GET k": b"OK",
}
SINCE_0_2 = {
    "ARMGET {}:array 5 6 7 1000000": [b"a", b"b", None, b"far"],
    "XLEN {}:events": 1,
}


def opened(folder):
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    return StoredNode(MemoryDisk(files)).work()


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_the_directory_opens(folder):
    node = opened(folder)
    for age in ("old", "new"):
        assert {query: node(query.format(age)) for query in EXPECTED} == EXPECTED
    node("SELECT 3")
    assert node("MGET old:elsewhere new:elsewhere") == [b"3", b"3"]


@pytest.mark.parametrize("folder", FOLDERS[1:], ids=lambda folder: folder.name)
def test_arrays_and_the_newer_state_of_streams_open(folder):
    node = opened(folder)
    for age in ("old", "new"):
        assert {query: node(query.format(age)) for query in SINCE_0_2} == SINCE_0_2
        ((_, consumer, _, deliveries),) = node(f"XPENDING {age}:events readers - + 10")
        assert (consumer, deliveries) == (b"", 1)
        info = node(f"XINFO STREAM {age}:events")
        assert info[info.index(b"idmp-maxsize") + 1] == 7
