"""The primary of one term: it ships the log, finds the commit point and keeps the in-sync set.

    comparing   Its log is not verified, so it waits for the other copies. See `comparison`.
    starting    It waits until any lease that it granted has expired, and logs the term's first
                frame.
    leading     That frame is committed, and it serves requests.
    cut off     It can neither reach an awaited replica nor have the map drop it.

A replica is *awaited* if commits wait for it: it is in sync, or is being added to that set.

Invariants:
- An offset is committed once this node and every awaited replica have it.
- Every in-sync replica is awaited: from before the proposal to add it, until the map has dropped
  it. So whichever the map promotes has every committed write.
- Unless `durability` is `async`, a reply that shows data needs a lease from every awaited replica.
- While comparing, it logs nothing, answers no replica and drops none.
- An in-sync replica is never told to give up a committed write, or to take a full copy.
"""

import contextlib
import logging
from collections.abc import Callable
from functools import partial
from math import inf
from typing import Final

from msgspec.structs import replace

from slotwise.cluster.changes import AddInSync, DropInSync, Promote
from slotwise.cluster.map import ClusterMap, Shard
from slotwise.node.clustering.channel import PeerLink
from slotwise.node.replication.comparison import compare_logs
from slotwise.node.replication.context import BEATS_PER_TIMEOUT, ShardContext
from slotwise.node.replication.feed import Feed
from slotwise.node.replication.gate import Role
from slotwise.node.replication.messages import (
    Ack,
    Message,
    PieceWritten,
    ReplicaHello,
    RequestHandover,
    mark_of,
    position_in,
)
from slotwise.node.storage.history import common_end
from slotwise.node.storage.log import Log
from slotwise.node.wire.errors import CommandError

log: Final = logging.getLogger(__name__)

# By then a silent replica has been dropped, unless the map is out of reach too.
_CUT_OFF_BEATS: Final = 3 * BEATS_PER_TIMEOUT
_HUNG_DISK_BEATS: Final = 3 * BEATS_PER_TIMEOUT

TAKEOVER_HINT: Final = "If that copy is lost, CLUSTER FAILOVER TAKEOVER here goes on without it"

_Proposal = AddInSync | DropInSync | Promote


class Primary(Role):
    def __init__(
        self,
        context: ShardContext,
        cluster: ClusterMap,
        shard: Shard,
        changed: Callable[[], None],
        handover_requested: Callable[[str], None],
    ) -> None:
        """`changed` is called when `is_leading`, `is_cut_off` or `stuck_on` may have changed."""
        self.shard = shard
        self.feeds: dict[str, Feed] = {}
        # Whether this term is committed, and memory shows the log.
        self.is_leading = False
        self.is_cut_off = False
        # What the log comparison is waiting for, once that has taken over a node timeout.
        self.stuck_on = ""
        self._beats_comparing = 0
        self._context = context
        self._writer = context.writer
        self._gate = context.gate
        self._cluster = cluster
        self._changed = changed
        self._handover_requested = handover_requested
        # Where this term's first frame ends; 0 until it is logged.
        self._term_start = 0
        self._awaited: list[Feed] = []
        # A replica that is awaited though the map does not have it in sync.
        self._joining: Feed | None = None
        self.is_proposing = False
        self._beats_without_disk = 0
        self._beats_without_sync = self._durable_at_beat = 0
        self._is_over = False

    def follow(self, cluster: ClusterMap, shard: Shard) -> None:
        self._cluster, self.shard = cluster, shard
        for node in [node for node in self.feeds if node not in shard.replicas]:
            self.feeds.pop(node).detach()
        for node in shard.replicas:
            if node not in self.feeds:
                self.feeds[node] = Feed(self._context, node, self._reconcile)
        self._reconcile()

    def accept_replica(self, link: PeerLink[Message], hello: ReplicaHello) -> None:
        feed = self.feeds[link.node]
        feed.attach(link, hello)
        link.on_message = partial(self._receive, feed)
        self._reconcile()

    def stop_comparing(self) -> None:
        """An operator accepts the loss of whatever this log lacks."""
        self._context.is_verified = True
        self._context.scheduler.soon(self.review)

    def review(self) -> None:
        if self.is_leading and self._writer.log is not None:
            self._advance()
        else:
            self._reconcile()

    def beat(self) -> None:
        self._watch_disk()
        is_loaded = not self._context.storage.is_loading
        self._beats_comparing += is_loaded and not self._context.is_verified
        # A replica's silence counts only while this node is able to answer it.
        if self._term_start and is_loaded:
            for feed in self.feeds.values():
                # A replica that replays a long command is busy, which is limited in time.
                feed.silence += not self._context.control.is_busy(feed.node)
                feed.probe()
        self._reconcile()

    def end(self) -> None:
        self._is_over = True
        self._context.scheduler.cancel(self.review)
        for feed in self.feeds.values():
            feed.detach()
        self.feeds, self._awaited, self._joining = {}, [], None

    def ship(self, header: bytes, payload: bytes) -> None:
        for feed in self.feeds.values():
            feed.ship(header, payload)

    def turn_ended(self, now: float) -> None:
        for feed in self._awaited:
            feed.renew_lease(now)

    def oldest_needed(self) -> int | None:
        return min((feed.needed for feed in self.feeds.values()), default=None)

    def replicas_holding(self, offset: int, on_disk: bool) -> int:
        feeds = [feed for feed in self.feeds.values() if feed.is_streaming]
        return sum((feed.durable if on_disk else feed.logged) >= offset for feed in feeds)

    def find_successor(self) -> Feed | None:
        in_sync = [feed for feed in self.feeds.values() if feed.node in self.shard.in_sync]
        alive = [feed for feed in in_sync if feed.link and feed.silence <= 1]
        return min(alive, key=lambda feed: feed.is_short, default=None)

    def _watch_disk(self) -> None:
        writer = self._writer
        self._beats_without_disk = 0 if writer.takes_all_writes else self._beats_without_disk + 1
        is_stuck = writer.settled < writer.end and writer.durable == self._durable_at_beat
        self._beats_without_sync = self._beats_without_sync + 1 if is_stuck else 0
        self._durable_at_beat = writer.durable

    def _is_disk_hung(self) -> bool:
        unsynced = self._writer.end - self._writer.durable
        return self._beats_without_sync > _HUNG_DISK_BEATS + self._context.beats_to_sync(unsynced)

    def _receive(self, feed: Feed, message: Message) -> None:
        if isinstance(message, Ack) and feed.is_streaming:
            feed.acknowledged(message)
            if self.is_leading and not self.is_cut_off and feed.node in self.shard.in_sync:
                self._advance()
            else:
                self._reconcile()
            self._writer.tell_listeners()
        elif isinstance(message, PieceWritten) and feed.is_copying:
            feed.piece_written(message)
        elif isinstance(message, RequestHandover):
            self._handover_requested(feed.node)
        else:
            feed.detach()

    def _advance(self) -> None:
        commit, lease_until = self._writer.settled, inf
        for feed in self._awaited:
            commit, lease_until = min(commit, feed.settled), min(lease_until, feed.lease_until)
        self._gate.advance(commit, lease_until)
        for feed in self.feeds.values():
            feed.announce(self._gate.commit)

    def _reconcile(self) -> None:
        """Re-evaluates every state transition. The common case needs only `_advance`."""
        is_loaded = not self._context.storage.is_loading
        self._compare_logs()
        # Until its own log is loaded and verified, it must not drop another copy.
        is_sound = is_loaded and self._context.is_verified
        if is_sound and not self._term_start:
            self._begin_term()
        self._choose_awaited()
        if is_loaded and self._term_start and (open_log := self._writer.log):
            self._answer_hellos(open_log)
            self._advance()
        if is_loaded:
            self._propose_successor()
        if is_sound:
            self._propose_drop()
            self._propose_add()
        self.is_leading = is_loaded and 0 < self._term_start <= self._gate.commit
        self.is_cut_off = any(feed.beats_overdue > _CUT_OFF_BEATS for feed in self._awaited)
        self._changed()

    def _compare_logs(self) -> None:
        context, open_log, stuck_on = self._context, self._writer.log, ""
        if open_log and not (context.is_verified or self.is_proposing):
            hellos = {node: feed.hello for node, feed in self.feeds.items() if feed.hello}
            waits_for_all = self._beats_comparing <= BEATS_PER_TIMEOUT
            verdict = compare_logs(
                self._cluster, self.shard, open_log.history, hellos, waits_for_all
            )
            if verdict.successor:
                change = Promote.of(
                    self.shard, verdict.successor, "its log is later than the primary's"
                )
                self._propose(replace(change, has_latest_log=True))
            elif not verdict.awaited:
                context.is_verified = True
            elif not waits_for_all:
                stuck_on = verdict.awaited
        if stuck_on and not self.stuck_on:
            log.warning("Not serving: waiting for %s. %s", stuck_on, TAKEOVER_HINT)
        self.stuck_on = stuck_on

    def _begin_term(self) -> None:
        context = self._context
        if context.scheduler.now() < context.promised_until:
            context.scheduler.at(context.promised_until, self.review)
        elif self._writer.error is None:
            # A full disk is reported by the writer, and `review` follows its recovery.
            with contextlib.suppress(CommandError):
                self._term_start = self._writer.lead(mark_of(self.shard))

    def _choose_awaited(self) -> None:
        if not self.is_proposing:
            if self._joining and not self._may_join(self._joining):
                self._joining = None
            self._joining = self._joining or self._find_joiner()
        in_sync = self.shard.in_sync
        feeds = self.feeds.values()
        self._awaited = [feed for feed in feeds if feed.node in in_sync or feed is self._joining]
        if self._gate.held:
            self.turn_ended(self._context.scheduler.now())

    def _may_join(self, feed: Feed) -> bool:
        is_outside = feed.node in self.feeds and feed.node not in self.shard.in_sync
        is_alive = feed.is_streaming and feed.silence <= 1 and not feed.is_short
        return is_outside and is_alive and self._context.control.leader is not None

    def _find_joiner(self) -> Feed | None:
        near = max(self._term_start, self._writer.end - self._context.pace.window)
        for feed in self.feeds.values() if self.is_leading else ():
            # Whatever `durability` is, a power cut must not take what it has caught up on.
            if self._may_join(feed) and feed.settled >= near and feed.durable >= feed.end_at_resume:
                return feed
        return None

    def _answer_hellos(self, open_log: Log) -> None:
        for feed in self.feeds.values():
            if feed.hello is not None:
                self._answer(feed, feed.hello, open_log)

    def _answer(self, feed: Feed, hello: ReplicaHello, open_log: Log) -> None:
        common = max(common_end(open_log.history, hello.history), hello.copied)
        can_resume = max(open_log.start, hello.floor) <= common <= open_log.end
        is_awaited = feed in self._awaited
        if hello.room is not None:
            # Only a snapshot that replaces its files can make room there.
            manifest = self._context.storage.directory.manifest
            if not is_awaited and common < manifest.offset and manifest.snapshot_size <= hello.room:
                feed.resume_or_copy(common, False)
        elif not is_awaited:
            feed.resume_or_copy(common, can_resume)
        elif can_resume and common >= self._gate.commit:
            feed.resume(common)
        elif feed.node in self.shard.in_sync:
            # While it is in sync it may be promoted, so it must not give up anything that it has.
            self._drop(feed, "its log lacks committed writes")

    def _propose_successor(self) -> None:
        successor = self.find_successor()
        if self._beats_without_disk > BEATS_PER_TIMEOUT and successor and not successor.is_short:
            self._propose(
                Promote.of(self.shard, successor.node, "the primary's log cannot be written")
            )
        elif self._is_disk_hung() and successor and successor.durable > self._writer.durable:
            why = "the primary's disk does not answer"
            self._propose(Promote.of(self.shard, successor.node, why))

    def _propose_drop(self) -> None:
        for feed in self._awaited:
            if feed.node in self.shard.in_sync and (cause := self._cause_to_drop(feed)):
                self._drop(feed, cause)

    def _cause_to_drop(self, feed: Feed) -> str:
        if self._cluster.members[feed.node].failed and (feed.link is None or feed.silence > 1):
            return "it is down"
        if feed.beats_overdue > BEATS_PER_TIMEOUT:
            return f"it made no progress for {round(self._context.timeout * 1000)} ms"
        return ""

    def _propose_add(self) -> None:
        if self._joining and self._joining.settled >= self._gate.commit:
            self._propose(AddInSync.of(self.shard, self._joining.node, "it has caught up"))

    def _drop(self, feed: Feed, why: str) -> None:
        change = DropInSync.of(self.shard, feed.node, why)
        if open_log := self._writer.log:
            offset = min(self._gate.commit, open_log.durable)
            change = replace(change, committed=position_in(self.shard, open_log.history, offset))
        self._propose(change)

    def _propose(self, change: _Proposal) -> None:
        if not self.is_proposing:
            self.is_proposing = True
            self._context.control.propose(change, self._settled)

    def _settled(self, cluster: ClusterMap) -> None:
        self.is_proposing = False
        if not self._is_over:
            self._reconcile()
