"""The directory of a node that has given or taken slots, read outside the cluster."""

from itertools import count

from slotwise.cluster.slots import key_slot
from slotwise.examination import examine
from tests.support.disk import MemoryDisk
from tests.support.stored import StoredNode


def test_a_check_and_a_standalone_node_find_the_keys_that_the_node_had(scene):
    sim, keys = scene.sim, scene.fill()
    # Outside a cluster, this key's slot shares a table with the one that moves.
    names = (b"k%d" % number for number in count())
    stays = next(name for name in names if key_slot(name) == key_slot(b"b") + 256)
    sim.ask(scene.source, "SET", stays, 1)
    sim.ask(scene.source, "PEXPIREAT {b}0 4000000000000")
    scene.start_move()
    scene.finish()
    for machine, kept in (scene.source, {stays}), (scene.target, set(map(str.encode, keys))):
        found = examine(MemoryDisk(machine.disk.contents()))
        assert (found.damage, found.keys) == (None, len(kept))
        run = StoredNode(MemoryDisk(machine.disk.contents())).work()
        assert set(run("KEYS *")) == kept
    assert run("PEXPIRETIME {b}0") == 4000000000000
