"""The coordinator of two-phase commit: it groups requests, retries them until they commit, and
replies.

A request is *queued*, *running* in a group, *delayed* until a shard is reachable, or *blocked*
until a key changes. Each group runs as one transaction, in one attempt after another:

    attempt ends with     next
    DONE                  Log the decision if another shard wrote, then reply or block.
    CONFLICT              Retry, first waiting for the locks. After five, lock whole shards.
    CANCELLED             Retry without the requests that have ended.
    UNAVAILABLE           Delay and retry for up to five seconds, or give it back to its proxy.
    WATCH_BROKEN          EXEC replies null.
    REFUSED, TRY_AGAIN    Reply with the error. A script that skipped replies first runs again.

Before any of the last three, a group is split and each request is tried alone.

Invariants:
- The commit point is the decision record in this shard's log. Without one the transaction is
  aborted (presumed abort). The local branch's changes are in the same frame, and need no prepare.
- No reply leaves, and no other shard is told to commit, before that frame is committed.
- A failed attempt is aborted on every shard, and a retry has a new id.
"""

import logging
from functools import cache
from itertools import count
from typing import Final

from greenlet import greenlet

from slotwise.node.commands.table import Command
from slotwise.node.engine.client import Client
from slotwise.node.txn.attempt import Attempt
from slotwise.node.txn.blocked_requests import BlockedRequests
from slotwise.node.txn.context import TxnContext
from slotwise.node.txn.decisions import Decisions
from slotwise.node.txn.grouping import Grouping
from slotwise.node.txn.locks import KeySet
from slotwise.node.txn.messages import AttemptFailed, AttemptStatus, Locking, transaction_id
from slotwise.node.txn.request import RequestServices, SpanningRequest
from slotwise.node.txn.scripts import SpanningScripts
from slotwise.node.txn.step_builder import EmptyDatabase
from slotwise.node.txn.watching import Watching
from slotwise.node.wire.errors import Code, CommandError, Refusal

log: Final = logging.getLogger(__name__)

_NOT_LEADING: Final = Refusal(
    Code.TRYAGAIN, "This node is not a primary, so it cannot reach other shards"
)
_UNREACHABLE: Final = Refusal(Code.TRYAGAIN, "A shard that the request needs cannot be reached")
_MISPLACED: Final = "Slots have moved, so another shard must take the request"

_TIMEOUT_SECONDS: Final = 5.0
_RETRY_SECONDS: Final = 0.02
# After this many conflicts a request locks every shard whole, and cannot conflict again.
_MOST_CONFLICTS: Final = 5


class Coordinator:
    def __init__(self, context: TxnContext) -> None:
        self.attempts: dict[str, Attempt] = {}
        self.decisions = Decisions(context)
        self.blocked_requests = BlockedRequests(self._enqueue)
        self.scripts = SpanningScripts(context.engine, context.scripting, context.broker)
        self.commits = 0
        self.retries = 0
        self._context = context
        self._engine = engine = context.engine
        empty_database = cache(lambda: EmptyDatabase(engine.internal_client()))
        watching = Watching(engine, context.peers.local)
        self._services = RequestServices(self.scripts, watching, empty_database, self._ended)
        self._numbers = count(1)
        self._requests: dict[SpanningRequest, None] = {}
        self._queue: list[SpanningRequest] = []
        self._delayed: list[SpanningRequest] = []
        # The keys of each running group of writes.
        self._taken: list[KeySet] = []
        self._is_start_due = False

    def submit(
        self, client: Client, command: Command, args: list[bytes], keys: list[bytes]
    ) -> None:
        if self._context.led is None:
            self._engine.dispatcher.reject(client, command, _NOT_LEADING)
            return
        request = SpanningRequest(self._services, client, command, args, keys)
        self._requests[request] = None
        self._engine.park(client, request)
        self._enqueue(request)

    def retry_delayed(self) -> None:
        self._queue += self._delayed
        self._delayed = []
        self._start_soon()

    def step_down(self) -> None:
        for attempt in self.attempts.values():
            attempt.fail(AttemptFailed(AttemptStatus.CANCELLED))
        for request in list(self._requests):
            request.refuse(_NOT_LEADING)
        self.decisions.step_down()

    def _ended(self, request: SpanningRequest) -> None:
        del self._requests[request]
        if request.may_block:
            self.blocked_requests.unregister(request)

    def _enqueue(self, request: SpanningRequest) -> None:
        request.is_running = True
        self._queue.append(request)
        self._start_soon()

    def _start_soon(self) -> None:
        if self._queue and not self._is_start_due:
            self._is_start_due = True
            self._context.scheduler.soon(self._start)

    def _start(self) -> None:
        self._is_start_due = False
        grouping = Grouping(self._taken)
        queue, self._queue = self._queue, []
        for request in queue:
            if not (request.is_over or grouping.place(request)):
                self._queue.append(request)
        for group in grouping.groups:
            greenlet(self._run_group).switch(group)

    def _run_group(self, group: list[SpanningRequest]) -> None:
        keys = KeySet(set().union(*(request.keys.keys for request in group)))
        is_grouped_write = group[0].may_group and not group[0].only_reads
        if is_grouped_write:
            self._taken.append(keys)
        self._attempt_until_done(group, keys)
        if is_grouped_write:
            self._taken.remove(keys)
            self._start_soon()

    def _attempt_until_done(self, group: list[SpanningRequest], wanted: KeySet) -> None:
        """The first attempt does not wait for locks. After a conflict, the next one first waits for
        every key that the earlier ones asked for."""
        conflicts, may_presume = 0, True
        while group := [request for request in group if not request.is_over]:
            attempt = self._begin(group, conflicts, may_presume)
            # A script holds its locks for many rounds, so conflicts are likely: it waits from the
            # start.
            in_order = wanted if conflicts or group[0].has_script else None
            status, message = self._attempt(attempt, group, in_order)
            if status is AttemptStatus.DONE:
                self._commit(attempt, group)
                return
            self.retries += 1
            attempt.abort()
            if status is AttemptStatus.CONFLICT:
                conflicts += 1
                wanted.add(KeySet(attempt.wanted.keys, attempt.wanted.everything))
                wanted.everything |= conflicts >= _MOST_CONFLICTS
            elif (
                status in (AttemptStatus.REFUSED, AttemptStatus.TRY_AGAIN) and attempt.has_presumed
            ):
                # Run it again with every reply awaited, so it gets the error at the right call.
                may_presume = False
            elif status is not AttemptStatus.CANCELLED:
                self._give_up(group, status, message)
                return

    def _begin(self, group: list[SpanningRequest], conflicts: int, may_presume: bool) -> Attempt:
        led, cluster = self._context.led, self._context.topology.map
        assert led is not None and cluster is not None
        locking = Locking.NONE if group[0].only_reads and not conflicts else Locking.TRY
        name = transaction_id(cluster, led, next(self._numbers))
        return Attempt(name, self._context, cluster, locking, may_presume)

    def _attempt(
        self, attempt: Attempt, group: list[SpanningRequest], in_order: KeySet | None
    ) -> tuple[AttemptStatus, str]:
        self.attempts[attempt.id] = attempt
        try:
            if self._has_no_slots():
                raise AttemptFailed(AttemptStatus.TRY_AGAIN, _MISPLACED)
            if in_order is not None:
                attempt.lock_in_order(in_order)
            _check_clients(group)
            for request in group:
                self._plan(request, attempt)
            attempt.prepare()
            if attempt.has_written:
                self._context.require_log()
            _check_clients(group)
        except AttemptFailed as failure:
            return failure.status, failure.message
        except Exception:
            log.exception("Internal error in a request that spans shards")
            return AttemptStatus.REFUSED, "ERR internal error; see the log"
        finally:
            del self.attempts[attempt.id]
        return AttemptStatus.DONE, ""

    def _has_no_slots(self) -> bool:
        """Such a shard may leave the map, and take its decisions along."""
        shard = self._context.topology.my_shard
        return shard is None or not shard.slots

    def _plan(self, request: SpanningRequest, attempt: Attempt) -> None:
        if request.may_block:
            self.blocked_requests.register(request, attempt)
        try:
            request.plan(attempt)
        except CommandError as error:
            if not request.is_over:
                request.refuse(error)
            raise AttemptFailed(AttemptStatus.CANCELLED) from None

    def _commit(self, attempt: Attempt, group: list[SpanningRequest]) -> None:
        """The outbox holds the replies until everything logged here is committed."""
        self.commits += 1
        self._engine.dispatcher.read_clock()
        if writers := attempt.commit():
            self.decisions.commit(attempt.id, writers)
        for request in group:
            if request.is_over:
                continue
            if request.blocked is not None:
                request.is_running, request.gives_up_at = False, 0.0
                request.block(request.blocked)
                self.blocked_requests.found_nothing(request)
                continue
            request.client.has_logged |= attempt.has_written
            request.reply(request.answer())

    def _give_up(self, group: list[SpanningRequest], status: AttemptStatus, message: str) -> None:
        now = self._context.scheduler.now()
        for request in group:
            if request.is_over:
                continue
            # Retry each request alone, as the failure may be due to only one of them.
            request.may_group = False
            request.gives_up_at = request.gives_up_at or now + _TIMEOUT_SECONDS
            if len(group) > 1:
                self._enqueue(request)
            elif status is AttemptStatus.WATCH_BROKEN:
                request.watch_broke()
            elif status is AttemptStatus.REFUSED:
                request.refuse(CommandError(message))
            elif status is AttemptStatus.TRY_AGAIN:
                request.refuse(Refusal(Code.TRYAGAIN, message))
            elif now >= request.gives_up_at or request.is_for_proxy_to_hold:
                request.refuse(_UNREACHABLE)
            else:
                if not self._delayed:
                    self._context.scheduler.after(_RETRY_SECONDS, self.retry_delayed)
                self._delayed.append(request)


def _check_clients(group: list[SpanningRequest]) -> None:
    """Cancel the attempt if any of its requests has ended."""
    for request in group:
        client = request.client
        # An item popped for a client that has disconnected would be lost. And one that gave up on
        # a delayed write sends it again.
        needs_client = request.may_block or (request.gives_up_at and client.engine.is_late(client))
        has_hung_up = needs_client and (client.input_closed or client.outlet.peer_has_left())
        if has_hung_up and not request.is_over:
            client.kill()
        if request.is_over:
            raise AttemptFailed(AttemptStatus.CANCELLED)
