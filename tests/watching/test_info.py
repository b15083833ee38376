from tests.support.replies import info


def numbers(run, *names):
    fields = info(run)
    return [int(fields[name]) for name in names]


def test_active_expiry_is_counted_apart_from_expiry_on_lookup(node, run):
    names = ["expired_keys", "expired_keys_active", "expired_subkeys", "expired_subkeys_active"]

    def expire_two():
        run("SET k v EX 1")
        run("HSETEX h EX 1 FIELDS 2 a 1 b 2")
        node.advance(2)

    expire_two()
    node.engine.space.active_expire = False
    expire_two()
    assert run("EXISTS k h") == 0
    assert numbers(run, *names) == [2, 1, 4, 2]
    run("CONFIG RESETSTAT")
    assert numbers(run, *names) == [0, 0, 0, 0]


def test_only_waits_with_a_timeout_are_in_the_timeout_table(node, run):
    node.connect().raw("BLPOP a 0")
    node.connect().raw("BLPOP a 1")
    assert numbers(run, "blocked_clients", "clients_in_timeout_table") == [2, 1]
    node.advance(2)
    assert numbers(run, "blocked_clients", "clients_in_timeout_table") == [1, 0]


def test_a_pipeline_is_one_read_and_one_write(node, run):
    names = "total_reads_processed", "total_writes_processed", "eventloop_cycles"
    before = numbers(run, *names)
    node.connect().client.received(b"PING\r\n" * 5)
    node.settle()
    reads, writes, turns = (b - a for a, b in zip(before, numbers(run, *names), strict=True))
    # The other read and write are INFO's.
    assert (reads, writes) == (2, 2)
    assert turns > 0
