import pytest

from slotwise.node.store.stream_producers import NO_PRODUCERS
from tests.support.replay import Follower


def facts(run, *names):
    info = run("XINFO STREAM s")
    return [info[info.index(name.encode()) + 1] for name in names]


def test_a_repeat_adds_nothing_until_its_id_expires(node, run):
    follower = Follower(node)
    first = run("XADD s IDMP p i * a 1")
    node.advance(99)
    assert run("XADD s IDMP p i * a 2") == first
    node.advance(2.1)
    assert run("XADD s IDMP p i * a 3") != first
    assert facts(run, "length", "iids-tracked", "iids-added", "iids-duplicates") == [2, 1, 2, 1]
    assert follower.run("XRANGE s - +") == run("XRANGE s - +")
    assert NO_PRODUCERS.is_default()


@pytest.mark.parametrize("move", ["PING", "COPY s t DB 1"])
def test_ids_expire_without_a_lookup_and_on_every_copy(node, run, move):
    follower = Follower(node)
    for number in range(1100):
        run(f"XADD s MAXLEN 0 IDMP {number % 500} {number} * a b")
    run(move)
    spaces = [node.engine.space, follower.node.engine.space]
    assert all(space.used_memory() > 300_000 for space in spaces)
    for _ in range(5):
        node.advance(30)
    assert spaces[0].used_memory() == spaces[1].used_memory() < 10_000


@pytest.mark.parametrize("creation", ["XADD s IDMP p i * a b", "XGROUP CREATE s g $ MKSTREAM"])
def test_a_new_stream_has_the_primarys_limits_on_every_copy(node, run, creation):
    follower = Follower(node, stream_idmp_duration=7, stream_idmp_maxsize=7)
    run("CONFIG SET stream-idmp-maxsize 2")
    run(creation)
    run("CONFIG SET stream-idmp-maxsize 3")
    for name in "abc":
        run(f"XADD s IDMP p {name} * a b")
    assert facts(run, "idmp-duration", "idmp-maxsize", "iids-tracked") == [100, 2, 2]
    ours, theirs = (
        each.engine.space.databases[0].table.peek(b"s") for each in (node, follower.node)
    )
    assert (theirs.producers.duration, theirs.producers.ids) == (100, ours.producers.ids)


def test_the_logged_form_of_an_expiry_is_not_for_clients(run):
    run("XADD s IDMP p i * a b")
    assert run.raw("XCFGSET s EXPIRE 9999999999999 1") == b"-ERR syntax error\r\n"
