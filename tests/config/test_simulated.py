"""Users and settings belong to the cluster, whatever befalls its nodes."""

from functools import partial

import msgspec
import pytest

from slotwise.cluster.map import ClusterMap
from slotwise.node.wire.errors import CommandError
from tests.simulation.runs import recording
from tests.simulation.session import HUNG_UP, Session
from tests.simulation.simulation import Simulation
from tests.support.proxying import StreamClient
from tests.support.replies import error_of

NO_PROXY_SETTINGS = msgspec.msgpack.encode({})


def started(seed=1, **settings):
    sim = Simulation(seed, 2, 1, 1, **settings).start()
    sim.wait(lambda: sim.map.config.users and sim.is_settled())
    return sim


@pytest.fixture
def sim():
    with recording(started()) as sim:
        yield sim


def connect(sim, machine):
    session = Session(machine)

    def run(*parts):
        replies = []
        session.request(parts, replies.append)
        return sim.wait(lambda: replies, step=0.0005)[0]

    return run


def configure(sim, *words):
    run = StreamClient(sim.machines[0])
    assert isinstance(run("PROXY", "CONFIGURE", NO_PROXY_SETTINGS, *words), bytes)


def everywhere(sim, *parts):
    return [sim.ask(machine, *parts) for machine in sim.machines]


def values(sim, name):
    return [reply[1] for reply in everywhere(sim, "CONFIG GET " + name)]


def restart(sim, *machines, **edits):
    for machine in machines:
        machine.kill()
    sim.run(0.01)
    settings, sim.settings = sim.settings, sim.settings | edits
    for machine in machines:
        machine.start()
    sim.settings = settings
    sim.wait(sim.is_settled)


@pytest.mark.parametrize("index", range(5))
def test_a_change_sent_to_any_node_is_on_all_when_it_is_answered(sim, index):
    assert sim.ask(sim.machines[index], "CONFIG SET requirepass word") == b"OK"
    for machine in sim.machines:
        saved = machine.cluster.control.map.config.users[b"default"]
        assert b"nopass" not in saved.rules and machine.cluster.control.is_saved
    assert all(error_of(each).startswith("NOAUTH") for each in everywhere(sim, "PING"))
    assert everywhere(sim, "AUTH word") == [b"OK"] * 5


def test_the_map_that_clients_watch_has_no_users(sim):
    sim.ask(sim.machines[0], "ACL SETUSER app on >word")
    seen = sim.ask(sim.machines[1], "CLUSTER WATCHMAP")
    assert ClusterMap.decode(seen).epoch == sim.map.epoch
    assert b"app" not in seen and sim.map.config.secret not in seen


def test_changes_at_once_all_count(sim):
    replies = [
        sim.send(machine, f"ACL SETUSER app ~{machine}:{turn}")
        for machine in sim.machines
        for turn in range(3)
    ]
    sim.wait(lambda: all(replies))
    assert replies == [[b"OK"]] * 15
    (rules,) = {each[0] for each in everywhere(sim, "ACL LIST")}
    assert rules.count(b"~") == 15


def test_of_two_deletions_one_finds_the_user(sim):
    sim.ask(sim.machines[0], "ACL SETUSER app")
    replies = [sim.send(machine, "ACL DELUSER app") for machine in sim.machines[:2]]
    sim.wait(lambda: all(replies))
    assert sorted(replies) == [[0], [1]]


def test_a_user_that_deletes_itself_gets_its_reply(sim):
    run = connect(sim, sim.machines[0])
    assert (run("ACL SETUSER app on nopass +@all"), run("AUTH app x")) == (b"OK", b"OK")
    assert (run("ACL DELUSER app"), run("PING")) == (1, HUNG_UP)


def test_a_user_that_is_made_again_is_another_user(sim):
    first, last = sim.machines[0], sim.machine_of(sim.map.shards[1].replicas[0])
    sim.ask(first, "ACL SETUSER app on >old +ping")
    run = connect(sim, last)
    assert run("AUTH app old") == b"OK"
    sim.partition([last])
    assert sim.ask(first, "ACL DELUSER app") == 1
    assert sim.ask(first, "ACL SETUSER app on >new +@all") == b"OK"
    sim.heal()
    sim.wait(sim.is_settled)
    assert run("PING") is HUNG_UP


def test_a_node_that_was_down_lets_nobody_in_by_its_old_users(sim):
    late = sim.machines[-1]
    late.kill()
    assert sim.ask(sim.machines[0], "CONFIG SET requirepass word") == b"OK"
    late.start()
    stranger, member = sim.send(late, "ACL SETUSER intruder on nopass"), connect(sim, late)
    assert error_of(member("AUTH word")).startswith("LOADING")
    assert error_of(sim.wait(lambda: stranger)[0]).startswith("NOAUTH")
    assert (member("AUTH word"), member("ACL USERS")) == (b"OK", [b"default"])


@pytest.mark.parametrize("later_changes", [0, 1])
def test_a_login_at_a_node_that_was_cut_off_is_judged_again(sim, later_changes):
    far = sim.machines[-1]
    early = connect(sim, far)
    assert early("PING") == b"PONG"
    sim.partition([far])
    assert sim.ask(sim.machines[0], "CONFIG SET requirepass word") == b"OK"
    late = connect(sim, far)
    assert late("PING") == b"PONG"
    admin = connect(sim, sim.machines[0])
    for _ in range(later_changes):
        assert (admin("AUTH word"), admin("ACL SETUSER default >another")) == (b"OK", b"OK")
    sim.heal()
    sim.wait(sim.is_settled)
    assert early("PING") == b"PONG"
    assert error_of(late("PING")).startswith("NOAUTH")


def test_without_a_majority_nothing_changes(sim):
    alone = sim.machines[0]
    sim.partition([alone])
    sim.wait(lambda: alone.cluster.control.leader is None)
    assert "Nothing was changed" in error_of(sim.ask(alone, "ACL SETUSER app"))
    sim.converge()
    assert everywhere(sim, "ACL USERS") == [[b"default"]] * 5


def test_a_transaction_cannot_change_users(sim):
    run = connect(sim, sim.machines[0])
    run("MULTI"), run("ACL SETUSER app")
    assert "transaction" in error_of(run("EXEC")[0])
    assert run("ACL USERS") == [b"default"]


@pytest.mark.parametrize("seed", range(12))
def test_a_change_that_meets_crashes_is_everywhere_or_nowhere(seed):
    with recording(started(seed)) as sim:
        replies = {}
        for name in ("a", "b", "c", "d"):
            replies[name] = sim.send(sim.random.choice(sim.machines), f"ACL SETUSER {name}")
            victims = sim.random.sample(sim.machines, sim.random.choice([1, 2, 5]))
            for victim in victims:
                sim.after(sim.random.uniform(0, 0.02), victim.crash)
            sim.run(0.1)
            sim.converge()
        sim.wait(lambda: all(replies.values()) and sim.is_settled())
        users, *others = everywhere(sim, "ACL USERS")
        assert others == [users] * 4
        for name, (reply,) in replies.items():
            if reply == b"OK":
                assert name.encode() in users
            elif isinstance(reply, CommandError) and "may or may not" not in reply.message:
                assert name.encode() not in users


def test_a_setting_outlives_restarts_and_reaches_a_new_node(sim):
    configure(sim, "maxmemory-policy", "allkeys-lru", "durability", "async")
    configure(sim, "appendfsync", "no")
    sim.machines[-1].lose_files()
    restart(sim, *sim.machines)
    assert values(sim, "maxmemory-policy") == [b"allkeys-lru"] * 5
    assert values(sim, "appendfsync") == [b"no"] * 5


def test_a_setting_sent_to_a_node_is_its_own_until_the_cluster_sets_it_again(sim):
    configure(sim, "slowlog-max-len", "1")
    assert sim.ask(sim.machines[2], "CONFIG SET slowlog-max-len 2") == b"OK"
    configure(sim, "acllog-max-len", "1")
    assert values(sim, "slowlog-max-len") == [b"1", b"1", b"2", b"1", b"1"]
    configure(sim, "slowlog-max-len", "1")
    assert values(sim, "slowlog-max-len") == [b"1"] * 5


def test_a_bad_value_changes_no_other(sim):
    run = StreamClient(sim.machines[0])
    words = "requirepass", "word", "slowlog-max-len", "1", "maxmemory", "much"
    assert "maxmemory" in error_of(run("PROXY", "CONFIGURE", NO_PROXY_SETTINGS, *words))
    assert values(sim, "slowlog-max-len") == [b"128"] * 5


def test_a_later_edit_of_a_setting_wins_on_its_node(sim):
    configure(sim, "slowlog-max-len", "1")
    edited = partial(restart, sim, sim.machines[1], slowlog_max_len=2)
    for _ in range(2):
        edited()
        assert values(sim, "slowlog-max-len") == [b"1", b"2", b"1", b"1", b"1"]
    configure(sim, "slowlog-max-len", "3")
    edited()
    assert values(sim, "slowlog-max-len") == [b"3"] * 5


def accepted_passwords(sim, *passwords):
    return [each for each in passwords if everywhere(sim, "AUTH", each) == [b"OK"] * 5]


def test_a_lost_password_is_replaced_by_an_edit_and_never_returns():
    with recording(started(requirepass="first")) as sim:
        first, second, *_ = sim.machines
        run = connect(sim, first)
        assert (run("AUTH first"), run("CONFIG SET requirepass lost")) == (b"OK", b"OK")
        restart(sim, *sim.machines)
        assert accepted_passwords(sim, "first", "lost") == ["lost"]

        version = sim.map.config.version
        restart(sim, first, requirepass="edited")
        sim.wait(lambda: sim.map.config.version > version and sim.is_settled())
        assert accepted_passwords(sim, "first", "lost", "edited") == ["edited"]

        run = connect(sim, first)
        assert (run("AUTH edited"), run("CONFIG SET requirepass last")) == (b"OK", b"OK")
        # The same edit, which reaches this node only now.
        restart(sim, second, requirepass="edited")
        restart(sim, first, requirepass="edited")
        assert accepted_passwords(sim, "edited", "last") == ["last"]


def test_a_user_that_an_edit_made_stays_deleted(sim):
    line = "app on >word"
    restart(sim, sim.machines[0], user=line)
    sim.wait(lambda: b"app" in sim.map.config.users)
    assert sim.ask(sim.machines[2], "ACL DELUSER app") == 1
    restart(sim, *sim.machines, user=line)
    assert everywhere(sim, "ACL USERS") == [[b"default"]] * 5


def test_an_edit_counts_once_on_a_node_that_skipped_a_version(sim):
    first, second, *_ = sim.machines
    for line in ("app on >one", "app on >two"):
        version = sim.map.config.version
        restart(sim, first, user=line)
        sim.wait(lambda version=version: sim.map.config.version > version)
    assert sim.ask(first, "ACL DELUSER app") == 1
    restart(sim, second, user=line)
    sim.run(sim.timeout)
    assert everywhere(sim, "ACL USERS") == [[b"default"]] * 5


@pytest.mark.parametrize("index", range(1, 5))
def test_a_change_is_answered_only_once_a_busy_node_has_it(sim, index):
    sim.run(sim.timeout)
    busy = sim.machines[index]
    busy.work()
    replies = sim.send(sim.machines[0], "ACL SETUSER app")
    sim.run(4 * sim.timeout)
    assert replies == []
    busy.thaw()
    assert sim.wait(lambda: replies, step=0.0005) == [b"OK"]
    assert b"app" in busy.cluster.control.map.config.users
