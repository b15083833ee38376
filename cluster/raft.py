"""Raft over the whole map, with pre-vote.

Each entry is a complete map, so a node keeps only its latest, and there is no log to match or
compact. Heartbeats and the detection of a lost leader are in `control`.

    state           event                                   next
    follower        no leader, and its turn has come        pre-candidate
    pre-candidate   a majority would vote for it            candidate, in the next term
    candidate       a majority votes for it                 leader
    either of those it times out                            pre-candidate
    leader          it loses its majority, or resigns       follower
    any             it sees a later term, or a leader       follower

Invariants:
- A vote, a real vote request and an entry's acknowledgement are sent only once they are on disk.
- A node votes once in a term, and only for a candidate whose entry is at least as recent.
- A leader has one entry in flight. It commits once a majority of that map's voters has it on disk.
- A leader's first entry may carry a failover, but no change of voters: that is safe only once it
  has committed an entry of its own term.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from math import inf
from random import Random
from typing import Final

from msgspec.structs import replace

from slotwise.cluster.environment import Environment
from slotwise.cluster.map import ClusterMap
from slotwise.cluster.messages import Append, Heartbeat, LogEntry, Stamp, Vote, VoteRequest
from slotwise.cluster.peers import Peers
from slotwise.cluster.state import DurableState

# Voters stand for election one after another, this far apart, so that votes seldom split.
_STAGGER_SECONDS: Final = 0.01
_FIRST_RETRY: Final = 0.02
# A real election waits for two disk syncs, so it gets this many times as long as a pre-vote.
_ELECTION_WAIT_FACTOR: Final = 5


@dataclass(slots=True)
class _Ballot:
    term: int
    granted: set[str] = field(default_factory=set)


class Raft:
    def __init__(
        self,
        store: DurableState,
        peers: Peers,
        environment: Environment,
        random: Random,
        timeout: float,
        on_commit: Callable[[ClusterMap], None],
    ) -> None:
        self.leader: str | None = None
        self._me = store.state.node_id
        self._store = store
        self._peers = peers
        self._environment = environment
        self._random = random
        self._timeout = timeout
        self._on_commit = on_commit
        self._election_cause = "no leader was known"
        self._campaign_at = inf
        self._retry = _FIRST_RETRY
        self._pre_vote: _Ballot | None = None
        self._election: _Ballot | None = None
        # While the leader's entry is in flight: the nodes that have it on disk.
        self._acked_by: set[str] | None = None

    @property
    def leads(self) -> bool:
        return self.leader == self._me

    @property
    def can_append(self) -> bool:
        return self.leads and self._acked_by is None

    @property
    def has_entry_in_term(self) -> bool:
        """Whether this node leads and has appended an entry of its own term."""
        return self.leads and self._store.state.stamp[0] == self._store.state.term

    @property
    def latest(self) -> ClusterMap | None:
        """The newest map known here, committed or not. Its voters are the ones that count."""
        state = self._store.state
        return state.accepted.map if state.accepted and self._is_up_to_date() else state.committed

    def status(self, wants_answer: bool = False) -> Heartbeat:
        committed, durable = self._store.state.committed, self._store.durable
        epoch = committed.epoch if committed else 0
        return Heartbeat(durable.term, self.leads, epoch, durable.stamp, wants_answer)

    def is_majority(self, nodes: Iterable[str]) -> bool:
        voters = self._voters()
        return 2 * len(set(nodes).intersection(voters)) > len(voters)

    def tick(self, now: float) -> float:
        """Stands for election when that is due. Returns when to call again."""
        if self.leader or not self._may_stand():
            return inf
        if self._campaign_at == inf:
            self._campaign_at = now + self._stagger()
        if now >= self._campaign_at:
            self._start_pre_vote()
        return inf if self.leader else self._campaign_at

    def lose_leader(self, cause: str) -> None:
        if self.leads:
            self._environment.log(f"No longer the map's leader: {cause}")
        self._follow(None)
        self._election_cause = cause

    def resign(self, cause: str) -> None:
        self.lose_leader(cause)
        self._campaign_at = self._environment.now() + self._timeout
        self._peers.broadcast(self._peers.linked, self.status())

    def campaign_soon(self) -> None:
        """A voter has come within reach, so an election may succeed now."""
        if not self._election:
            self._retry = _FIRST_RETRY
            self._campaign_at = min(self._campaign_at, self._environment.now() + self._stagger())

    def append(self, cluster: ClusterMap) -> None:
        """Proposes the next map. Given `latest` itself, it only makes the term's first entry."""
        assert self.can_append and (self.has_entry_in_term or cluster.voters == self._voters())
        if cluster is not self.latest:
            self._replicate(replace(cluster, epoch=cluster.epoch + 1))
        elif not self.has_entry_in_term:
            self._replicate(cluster)

    def on_status(self, sender: str, status: Heartbeat) -> None:
        self._see_term(status.term)
        state = self._store.state
        if status.term < state.term and not self.leads:
            return
        if status.leads and status.term == state.term:
            self._follow(sender)
        elif sender == self.leader:
            self.lose_leader(f"leader {sender[:8]} stepped down")
        elif self.has_entry_in_term and sender in self._voters():
            self._see_progress(sender, status.durable)

    def on_append(self, sender: str, entry: LogEntry) -> None:
        self._see_term(entry.term)
        if entry.term == self._store.state.term:
            self._follow(sender)
            if entry.stamp <= self._store.state.stamp:
                return
            self._store.update(accepted=entry)
        self._store.when_durable(lambda: self._peers.send(sender, self.status()))

    def on_vote_request(self, sender: str, request: VoteRequest) -> None:
        if request.trial:
            self._peers.send(sender, Vote(request.term, True, self._would_vote(sender, request)))
            return
        self._see_term(request.term)
        state = self._store.state
        is_free = request.term == state.term and state.voted_for in ("", sender)
        vote = Vote(request.term, False, is_free and request.stamp >= state.stamp)
        if vote.granted:
            self._store.update(voted_for=sender)
            self._wait(_ELECTION_WAIT_FACTOR)
        self._store.when_durable(lambda: self._peers.send(sender, vote))

    def on_vote(self, sender: str, vote: Vote) -> None:
        ballot = self._pre_vote if vote.trial else self._election
        if ballot is None or ballot.term != vote.term:
            return
        if not vote.granted:
            if not vote.trial:  # The vote may have split.
                soon = self._environment.now() + self._retry * self._random.random()
                self._campaign_at = min(self._campaign_at, soon)
            return
        ballot.granted.add(sender)
        if self._me in ballot.granted and self.is_majority(ballot.granted):
            if vote.trial:
                self._start_election()
            else:
                self._become_leader()

    def _voters(self) -> tuple[str, ...]:
        latest = self.latest
        return latest.voters if latest else ()

    def _is_up_to_date(self) -> bool:
        state = self._store.state
        return state.committed is not None and state.stamp[1] >= state.committed.epoch

    def _may_stand(self) -> bool:
        return self._is_up_to_date() and self._me in self._voters()

    def _stagger(self) -> float:
        ahead = [node for node in self._voters() if node < self._me and self._peers.is_linked(node)]
        return len(ahead) * _STAGGER_SECONDS

    def _wait(self, factor: int) -> None:
        pause = min(self._retry * factor, self._timeout)
        self._campaign_at = self._environment.now() + pause * (1 + self._random.random() / 2)

    def _follow(self, leader: str | None) -> None:
        self.leader = leader
        self._pre_vote = self._election = self._acked_by = None
        if leader:
            self._campaign_at = inf
            self._retry = _FIRST_RETRY

    def _see_term(self, term: int) -> None:
        if term > self._store.state.term:
            self._store.update(term=term, voted_for="")
            if self.leader:
                self.lose_leader(f"term {term} began")
            self._follow(None)
            self._wait(_ELECTION_WAIT_FACTOR)

    def _would_vote(self, sender: str, request: VoteRequest) -> bool:
        state = self._store.state
        if request.term <= state.term or self.leader:
            # The sender may not know this term, or that there is a leader.
            self._peers.send(sender, self.status())
            return False
        if request.stamp < state.stamp:
            return False
        # Of two that stand at once, the one with the older entry or the greater id gives way.
        if not self._pre_vote or request.stamp > state.stamp or sender < self._me:
            self._pre_vote = None
            self._wait(2)
        return True

    def _start_pre_vote(self) -> None:
        self._wait(1)
        self._retry = min(self._retry * 2, self._timeout / 2)
        self._pre_vote = _Ballot(self._store.state.term + 1)
        self._request_votes(self._pre_vote, pre_vote=True)

    def _start_election(self) -> None:
        self._pre_vote = None
        if not self._may_stand():
            return
        self._wait(_ELECTION_WAIT_FACTOR)
        ballot = self._election = _Ballot(self._store.state.term + 1)
        self._store.update(term=ballot.term, voted_for=self._me)
        self._store.when_durable(lambda: self._request_votes(ballot, pre_vote=False))

    def _request_votes(self, ballot: _Ballot, pre_vote: bool) -> None:
        request = VoteRequest(ballot.term, self._store.state.stamp, pre_vote)
        self._peers.broadcast(self._voters(), request)
        self.on_vote(self._me, Vote(ballot.term, pre_vote, granted=True))

    def _become_leader(self) -> None:
        state = self._store.state
        if not self._may_stand():
            return
        self._follow(self._me)
        self._environment.log(
            f"Elected the map's leader for term {state.term}: {self._election_cause}"
        )
        self._peers.broadcast(self._peers.linked, self.status())

    def _replicate(self, cluster: ClusterMap) -> None:
        entry = LogEntry(self._store.state.term, cluster)
        self._acked_by = set()
        self._store.update(accepted=entry)
        self._peers.broadcast(cluster.voters, Append(entry))
        self._store.when_durable(lambda: self._count_ack(self._me, entry.stamp))

    def _see_progress(self, voter: str, durable: Stamp) -> None:
        entry = self._store.state.accepted
        assert entry is not None
        if durable < entry.stamp:
            self._peers.send(voter, Append(entry))
        self._count_ack(voter, durable)

    def _count_ack(self, node: str, durable: Stamp) -> None:
        entry = self._store.state.accepted
        if self._acked_by is None or entry is None or durable != entry.stamp:
            return
        self._acked_by.add(node)
        if self.is_majority(self._acked_by):
            self._acked_by = None
            self._on_commit(entry.map)
