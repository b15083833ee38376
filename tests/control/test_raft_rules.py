"""Raft's safety rules one at a time. Pre-votes make random runs reach them only rarely."""

import pytest
from msgspec.structs import replace

from slotwise.cluster.changes import Forget
from slotwise.cluster.messages import Append, Envelope, Heartbeat, LogEntry, Vote, VoteRequest

from .simulator import Simulation


class Script:
    """Speaks to one real voter as the two others, and keeps what it says and had on disk then."""

    def __init__(self):
        self.sim = Simulation(0, shards=3, replicas=0).start()
        self.sim.run(0.1)
        self.machine = next(m for m in self.sim.machines if m is not self.sim.leader)
        self.others = [m.id for m in self.sim.machines if m is not self.machine]
        for other in self.others:
            self.sim.machine(other).kill(resets=False)
        self.map = self.sim.map
        self.term, self.epoch = self.stamp = self.machine.disk.stamp
        self.heard = []

    def send(self, envelope):
        self.heard.append((envelope.message, self.machine.disk))

    def close(self):
        pass

    def say(self, peer, *messages):
        self.machine.control.link_down(self)
        self.machine.control.link_up(self, self.others[peer], None)
        self.heard.clear()
        for message in messages:
            self.machine.control.receive(self, Envelope(self.map.cluster_id, message))
        self.sim.run(0.01)

    def answers(self, kind):
        return [(message, disk) for message, disk in self.heard if isinstance(message, kind)]

    def ask_for_vote(self, peer, stamp):
        self.say(peer, VoteRequest(self.term + 1, stamp, trial=False))
        ((vote, disk),) = self.answers(Vote)
        assert not vote.granted or disk.voted_for == self.others[peer]
        return vote.granted

    def next_entry(self, term):
        return LogEntry(term, replace(self.map, epoch=self.epoch + 1))


@pytest.fixture
def script():
    return Script()


def test_no_vote_for_a_candidate_that_lacks_an_entry(script):
    assert not script.ask_for_vote(0, (script.term, script.epoch - 1))


def test_one_vote_in_a_term_even_across_a_restart(script):
    assert script.ask_for_vote(0, script.stamp)
    script.machine.kill()
    script.machine.start()
    script.sim.run(0.001)
    assert not script.ask_for_vote(1, script.stamp)


def test_an_entry_is_acknowledged_only_from_the_disk(script):
    entry = script.next_entry(script.term + 1)
    script.say(0, Append(entry), Heartbeat(entry.term, True, script.epoch, entry.stamp, True))
    answers = script.answers(Heartbeat)
    assert [status.durable for status, _ in answers] == [script.stamp, entry.stamp]
    assert all(status.durable == disk.stamp for status, disk in answers)


def test_a_new_leaders_first_entry_keeps_the_voters():
    sim = Simulation(0, shards=1, replicas=4).start()
    old = sim.leader
    old.control.propose(Forget(old.id), lambda cluster: None)
    sim.wait(lambda: old.id not in sim.map.voters)
    first, second = [entry for entry in sim.entries.values() if entry.term == 2][:2]
    assert old.id in first.map.voters
    assert old.id not in second.map.voters


def test_a_deposed_leaders_entry_is_refused(script):
    assert script.ask_for_vote(0, script.stamp)
    script.say(1, Append(script.next_entry(script.term)))
    assert script.machine.disk.stamp == script.stamp
