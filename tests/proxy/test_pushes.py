"""Subscriptions, MONITOR and CLIENT TRACKING through a proxy, on a simulated cluster."""

import pytest

from slotwise.cluster.orders import Resize
from slotwise.cluster.slots import key_slot
from slotwise.node.proxied import subscriber as node_side
from tests.proxy.rig import A, B, C, ProxyCaller, Rig, simulated
from tests.simulation.moving import order, slots_of
from tests.simulation.session import Session
from tests.simulation.subscribers import PushedSession
from tests.support.replies import error_of

EVERYTHING = [b"invalidate", None]


class Listener(PushedSession, ProxyCaller):
    def __init__(self, rig, *requests):
        super().__init__(rig.proxy)
        self.pushes = []
        self.pipeline("PING", *requests)

    def pushed(self, push):
        self.pushes.append(push)

    def take(self):
        self._sim.run(0.05)
        pushes, self.pushes = self.pushes, []
        return pushes

    def bodies(self):
        return [push[-1] for push in self.take()]

    def invalidated(self):
        return {key for push in self.take() for key in push[1] or [None]}


@pytest.fixture
def rig():
    with simulated() as rig:
        yield rig


@pytest.fixture
def replicated():
    with simulated(1) as rig:
        yield rig


def replica_of(sim, key):
    shard = sim.map.shard_of_slot(key_slot(key))
    (node,) = set(shard.nodes) - {shard.primary}
    return next(each for each in sim.machines if each.process and each.process.id == node)


def hand_over(rig, key):
    replica = replica_of(rig.sim, key)
    rig.sim.send(replica, "CLUSTER FAILOVER")
    return lambda: rig.sim.primary_of(key) is replica


def move_slot(rig, key):
    sim = rig.sim
    target = sim.primary_of(C)
    order(sim, target, Resize({target.process.id: slots_of(key)}, cause="a test"))
    return lambda: sim.primary_of(key) is target


HOME = next(key for key in (b"%d" % n for n in range(10**5)) if key_slot(key) == 0)


@pytest.mark.parametrize("change", [hand_over, move_slot])
def test_a_planned_change_neither_loses_nor_repeats_a_message(replicated, change):
    rig, sim = replicated, replicated.sim
    other = Rig(sim)
    listeners = [Listener(each, "SUBSCRIBE news", ["SSUBSCRIBE", HOME]) for each in (rig, other)]
    senders = [rig.connect(), other.connect(), Session(sim.primary_of(B))]
    sent, answers = [], []

    def publish():
        for sender in senders:
            for words in [("PUBLISH", "news"), ("SPUBLISH", HOME)][: 1 + (sender in senders[:2])]:
                sent.append(b"%d" % len(sent))
                sender.request([*words, sent[-1]], answers.append)
        sim.run(0.002)

    # The first proxy hears of the change while replies and messages are on their way to it.
    publish()
    rig.cut_replies(HOME)
    is_done = change(rig, HOME)
    while not is_done() and len(sent) < 5000:
        publish()
    for _ in range(10):
        publish()
    sim.heal()
    sim.wait(lambda: is_done() and len(answers) == len(sent))
    for listener in listeners:
        assert sorted(listener.bodies(), key=int) == sent


@pytest.mark.parametrize("is_relayed", [True, False])
def test_a_publish_whose_reply_is_lost_arrives_once(replicated, is_relayed):
    rig, sim = replicated, replicated.sim
    listener, sender, primary = Listener(rig, "SUBSCRIBE news"), rig.connect(), sim.primary_of(HOME)
    rig.cut_replies(HOME)
    if not is_relayed:
        sim.cuts.add((primary, replica_of(sim, HOME)))
    sender.post("PUBLISH news once")
    sim.run(0.02)
    primary.kill()
    assert (sender.read(), sender("PUBLISH news once")) == (1, 1)
    assert listener.bodies() == [b"once", b"once"]


def test_a_publish_that_is_lost_twice_arrives_once(rig):
    listener, sender = Listener(rig, "SUBSCRIBE news"), rig.connect()
    rig.cut_replies(HOME)
    sender.post("PUBLISH news once")
    rig.sim.run(0.02)
    rig.break_stream(HOME)
    rig.sim.heal()
    stream = rig.pool.owners[0]
    rig.sim.wait(lambda: not stream.is_open, step=0.00001)
    rig.sim.wait(lambda: stream.is_open, step=0.00001)
    rig.cut_replies(HOME)
    rig.sim.run(0.02)
    rig.break_stream(HOME)
    rig.sim.heal()
    assert (sender.read(), listener.bodies()) == (1, [b"once"])


def test_proxies_add_up_their_subscribers_and_share_their_connections(rig):
    other, run = Rig(rig.sim), rig.connect()
    ends = len(rig.proxy.process.ends)
    listeners = [Listener(each, "SUBSCRIBE news") for each in (rig, rig, rig, other)]
    listeners.append(Listener(other, "PSUBSCRIBE n*"))
    assert len(rig.proxy.process.ends) == ends + 3
    assert run.pipeline("PUBLISH news 1", "PUBSUB NUMSUB news") == [5, [b"news", 4]]
    assert [each.bodies() for each in listeners] == [[b"1"]] * 5
    listeners[0].hang_up()
    other.proxy.kill()
    rig.sim.wait(lambda: run.pipeline("PUBLISH news 2", "PUBSUB NUMPAT") == [2, 0])


def test_a_transaction_may_subscribe(rig):
    listener, run = Listener(rig), rig.connect()
    replies = listener.multi("SUBSCRIBE news", ["INCR", A], "PUBLISH news 1")
    assert (replies, listener.bodies()) == ([[b"subscribe", b"news", 1], 1, 1], [b"1"])
    listener("WATCH", B)
    run("INCR", B)
    assert listener.multi("SUBSCRIBE sport", "UNSUBSCRIBE news") is None
    assert run.pipeline("PUBLISH sport 2", "PUBLISH news 3") == [0, 1]
    assert listener.multi("UNSUBSCRIBE") == [[b"unsubscribe", b"news", 0]]
    assert (listener("PUBLISH news 4"), listener.bodies()) == (0, [b"3"])


def test_a_subscriber_that_loses_the_right_is_disconnected_alone(rig):
    run = rig.connect()
    run("ACL SETUSER guest on >word +@all resetchannels &news &sport")
    loser = Listener(rig, "AUTH guest word", "SUBSCRIBE news")
    others = [Listener(rig, "AUTH guest word", "SUBSCRIBE sport"), Listener(rig, "SUBSCRIBE news")]
    assert error_of(loser("SUBSCRIBE secrets")).startswith("NOPERM")
    assert error_of(loser.multi("SUBSCRIBE secrets")).startswith("EXECABORT")
    run("ACL SETUSER guest resetchannels &sport")
    rig.sim.wait(lambda: not loser.is_open)
    assert run.pipeline("PUBLISH news 1", "PUBLISH sport 1") == [1, 1]
    assert [each.bodies() for each in others] == [[b"1"]] * 2


def test_a_flood_ends_only_its_own_subscribers(rig, monkeypatch):
    monkeypatch.setattr(node_side, "_MOST_UNSENT_BYTES", 10_000)
    flooded, quiet = Listener(rig, "SUBSCRIBE flood"), Listener(rig, "SUBSCRIBE news")
    script = "for i = 1, 100 do redis.call('publish', 'flood', string.rep('x', 1000)) end"
    rig.sim.ask(rig.sim.primary_of(HOME), "EVAL", script, 0)
    rig.sim.wait(lambda: not flooded.is_open)
    assert len(flooded.pushes) < 20
    assert (rig.connect()("PUBLISH news 1"), quiet.bodies()) == (1, [b"1"])


def test_monitor_shows_the_real_client_and_only_its_commands_through_a_failover(replicated):
    rig = replicated
    monitor = Listener(rig, "MONITOR")
    for _ in range(2):
        run = rig.connect()
        address = run("CLIENT INFO").split()[1].removeprefix(b"addr=")
        run("SET", B, 1)
        run.multi(["GET", B], "CLIENT SETNAME me")
        shown = [line.split(b" ", 2)[2] for line in monitor.take()]
        commands = [b'"CLIENT" "INFO"', b'"SET" "%b" "1"' % B, b'"MULTI"', b'"GET" "%b"' % B]
        commands += [b'"EXEC"', b'"CLIENT" "SETNAME" "me"']
        assert sorted(shown) == sorted(b"%b] %b" % (address, each) for each in commands)
        rig.sim.wait(hand_over(rig, B))
        rig.sim.wait(lambda: rig.sim.is_settled() and rig.is_ready())
        monitor.take()


def test_the_logs_show_the_real_client(rig):
    run = rig.connect()
    run.pipeline("CLIENT SETNAME me", "CONFIG SET slowlog-log-slower-than 0", ["GET", B])
    address = run("CLIENT INFO").split()[1].removeprefix(b"addr=")
    assert [[b"GET", B], address, b"me"] in [entry[3:6] for entry in run("SLOWLOG GET -1")]
    run("ACL SETUSER default -get")
    assert error_of(run("GET", B)).startswith("NOPERM")
    assert any(b"addr=%b " % address in each for each in run("ACL LOG")[0] if type(each) is bytes)


def test_no_touch_reaches_the_nodes(rig):
    run = rig.connect()
    run.pipeline(["SET", B, 1], "CLIENT NO-TOUCH ON")
    rig.sim.run(2.1)
    assert run.pipeline(["GET", B], ["OBJECT", "IDLETIME", B])[1] >= 1
    assert run.pipeline("CLIENT NO-TOUCH OFF", ["GET", B], ["OBJECT", "IDLETIME", B])[2] == 0


def test_reads_of_every_form_are_tracked(rig):
    cache, run = Listener(rig, "CLIENT TRACKING ON"), rig.connect()
    script = "return {redis.call('get', ARGV[1]), redis.call('get', ARGV[2])}"
    for reads in (
        [["GET", A], ["GET", B]],
        [["MGET", A, B]],
        ["MULTI", ["GET", A], ["GET", B], "EXEC"],
        [["WATCH", C], "MULTI", ["GET", A], ["GET", B], "EXEC"],
        [["EVAL", script, 0, A, B]],
    ):
        cache.pipeline(*reads)
        assert cache.take() == []
        run("MSET", A, 1, B, 1, C, 1)
        assert cache.invalidated() == {A, B}


@pytest.mark.parametrize(("mode", "word", "tracked"), [("OPTIN", "YES", A), ("OPTOUT", "NO", B)])
def test_caching_applies_to_the_next_command_or_transaction(rig, mode, word, tracked):
    cache, run = Listener(rig, f"CLIENT TRACKING ON {mode}"), rig.connect()
    caching, get = f"CLIENT CACHING {word}", ["GET", A]
    for first in ([caching, get], [caching, "MULTI", get, "EXEC"], ["MULTI", caching, get, "EXEC"]):
        cache.pipeline(*first, ["GET", B])
        run("MSET", A, 1, B, 1)
        assert cache.invalidated() == {tracked}


@pytest.mark.parametrize("mode", ["", "BCAST PREFIX key"])
def test_noloop_hides_only_the_clients_own_changes(rig, mode):
    cache, run = Listener(rig, f"CLIENT TRACKING ON NOLOOP {mode}"), rig.connect()
    cache.pipeline(["MGET", A, B], ["MSET", A, 1, B, 1], ["SET", A, 2, "PX", 300], ["GET", A])
    assert cache.take() == []
    run("MSET", B, 2, "other", 2)
    assert cache.invalidated() == {B}
    assert rig.sim.wait(cache.invalidated) == {A}


@pytest.mark.parametrize("read", [["GET", B], ["EVAL", "return redis.call('get', ARGV[1])", 0, B]])
def test_a_change_during_a_read_is_reported_after_the_reply(rig, read):
    cache = Listener(rig, "CLIENT TRACKING ON")
    rig.connect()("CONFIG SET pipeline-order per-shard")
    # The reply waits behind that of another shard, which is also where the script starts.
    rig.cut_replies(A)
    cache.post(["GET", A], read)
    rig.sim.run(0.02)
    rig.sim.ask(rig.sim.primary_of(B), "SET", B, "new")
    cache.take()
    rig.sim.heal()
    value = [cache.read(), cache.read()][1]
    assert value == b"new" or cache.invalidated() == {B}


def test_a_cache_is_emptied_at_a_failover_and_tracked_after_a_move(replicated):
    rig, run = replicated, replicated.connect()
    cache = Listener(rig, "CLIENT TRACKING ON", ["GET", B])
    rig.sim.primary_of(B).kill()
    run("SET", B, 1)
    assert cache.take() == [EVERYTHING]
    cache("GET", A)
    rig.sim.wait(move_slot(rig, A))
    run("SET", A, 1)
    assert cache.invalidated() == {A}


def test_a_cache_is_emptied_when_a_primary_falls_silent(rig):
    cache = Listener(rig, "CLIENT TRACKING ON", ["GET", B])
    rig.cut_replies(B)
    assert rig.sim.wait(cache.take) == [EVERYTHING]


def test_invalidations_may_be_redirected_to_a_resp2_subscriber(rig):
    target, run = rig.connect(), rig.connect()
    number = target("CLIENT ID")
    target("SUBSCRIBE __redis__:invalidate")
    run.pipeline(f"CLIENT TRACKING ON REDIRECT {number}", ["GET", B], ["SET", B, 1])
    assert target("PING") == [b"message", b"__redis__:invalidate", [B]]


def test_nodes_stop_reporting_changes_when_the_last_client_stops_tracking(rig):
    space = rig.node(B).engine.space
    before = len(space.listeners)
    one, other = (Listener(rig, "CLIENT TRACKING ON") for _ in range(2))
    one("CLIENT TRACKING OFF")
    assert len(space.listeners) == before + 1
    other.hang_up()
    rig.sim.wait(lambda: len(space.listeners) == before)


def test_a_logged_message_arrives_though_its_deposed_primary_has_published_since(replicated):
    sim, proxy, client = replicated.sim, replicated.proxy, replicated.connect()
    listener = Listener(replicated, "SUBSCRIBE news")
    old, replica = sim.primary_of(A), replica_of(sim, A)
    sim.cuts.add((replica, old))
    client.post("MULTI", ["INCR", A], "PUBLISH news logged", "EXEC")
    sim.run(0.02)
    sim.partition([proxy])
    sim.partition([old])
    sim.wait(lambda: sim.primary_of(A) is replica, "the failover")
    sim.heal()
    sim.partition([proxy])
    sim.wait(sim.is_settled)
    assert sim.ask(old, "PUBLISH news later") == 0
    sim.run(0.02)
    sim.heal()
    assert [client.read() for _ in range(4)][-1] == [1, 1]
    assert sorted(listener.bodies()) == [b"later", b"logged"]
