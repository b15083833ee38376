"""Early eviction, with the size of the process made up. `bench/memory_churn.py` has a real one."""

import pytest

from slotwise.node.server import fragmentation
from slotwise.node.server.fragmentation import FragmentationLimit
from tests.support.local import LocalNode

MB = 2**20


class Rig:
    def __init__(self, monkeypatch, policy):
        self.taken = 30 * MB
        monkeypatch.setattr(fragmentation, "anonymous_bytes", lambda: self.taken)
        self.node = LocalNode(maxmemory=10 * MB, maxmemory_policy=policy)
        self.run = self.node.connect()
        FragmentationLimit(self.node.services.memory)

    def keys_after_filling_at(self, megabytes):
        self.taken = megabytes * MB
        for _ in range(3):
            self.node.advance(1.1)
        for number in range(97):
            assert self.run("SET", number, bytes(MB // 10)) == b"OK"
        return self.run("DBSIZE")


@pytest.mark.parametrize(("policy", "kept"), [("allkeys-lru", 40), ("noeviction", 97)])
def test_keys_are_evicted_early_while_the_process_is_too_large(monkeypatch, policy, kept):
    rig = Rig(monkeypatch, policy)
    assert rig.keys_after_filling_at(70) == 97
    assert rig.keys_after_filling_at(100) == pytest.approx(kept, abs=2)
    assert rig.keys_after_filling_at(50) == 97


def test_a_lowered_maxmemory_evicts_no_more_than_it_asks(monkeypatch):
    rig = Rig(monkeypatch, "allkeys-lru")
    rig.run("CONFIG SET maxmemory 1gb")
    assert rig.keys_after_filling_at(900) == 97
    rig.run("CONFIG SET maxmemory 10mb")
    assert rig.keys_after_filling_at(900) == 97
