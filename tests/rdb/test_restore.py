from slotwise.node.engine.interfaces import CommitGate
from tests.rdb.samples import FAR, contents, sealed
from tests.support.local import LocalNode

PAYLOAD = sealed(b"\x00\x01v")


def test_options_and_errors_match_redis(twin):
    for arguments in [
        (0, PAYLOAD),
        (0, PAYLOAD),
        (-1, PAYLOAD),
        (-1, PAYLOAD, "REPLACE"),
        ("soon", PAYLOAD, "REPLACE"),
        (0, b"short", "REPLACE"),
        (0, PAYLOAD[:-1] + b"?", "REPLACE"),
        (0, sealed(b"\x00\x01v", 81), "REPLACE"),
        (0, sealed(b"\x01\x00"), "REPLACE"),
        (0, PAYLOAD, "IDLETIME"),
        (0, PAYLOAD, "IDLETIME", -1),
        (0, PAYLOAD, "FREQ", 256),
        (0, PAYLOAD, "FREQ", 1, "IDLETIME", 1),
        (0, PAYLOAD, "OTHER", 1),
        (FAR, PAYLOAD, "REPLACE", "ABSTTL", "FREQ", 9),
        (1, PAYLOAD, "REPLACE", "ABSTTL"),
        (1, PAYLOAD, "ABSTTL"),
    ]:
        twin.same("RESTORE", "k", *arguments)
        twin.same("PEXPIRETIME k")
    twin.same("DUMP k")


def test_idle_time_and_frequency_are_set(node, run):
    run("RESTORE", "idle", 0, PAYLOAD, "IDLETIME", 1000)
    assert run("OBJECT IDLETIME idle") == 1000
    node.engine.space.usage.by_frequency = True
    run("RESTORE", "used", 0, PAYLOAD, "FREQ", 100)
    assert run("OBJECT FREQ used") == 100


def test_a_later_replay_gives_the_same_deadlines(node, run):
    replica = LocalNode()
    replica.advance(1000)

    class Replayer(CommitGate):
        def submit(self, effects):
            replica.engine.apply(effects)
            return 0

    node.engine.outbox.gate = Replayer()
    run("RESTORE", "relative", 5000, PAYLOAD)
    run("RESTORE", "lasting", 0, PAYLOAD)
    run("RESTORE", "gone", 0, PAYLOAD)
    run("RESTORE", "gone", 1, PAYLOAD, "ABSTTL", "REPLACE")
    assert run("PTTL relative") == 5000
    assert len(contents(node)) == 2
    assert contents(replica) == contents(node)
