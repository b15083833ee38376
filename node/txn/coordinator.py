"""The coordinator of two-phase commit: it groups requests, retries them until they commit, and
replies.

A request is *queued*, *running* in a group, *delayed* until a shard is reachable, or *blocked*
until a key changes. Each group makes one attempt at a transaction:

    attempt ends with     next
    DONE                  Log the decision if another shard wrote, then reply or block.
    CONFLICT              Queue again. Those that met the lock will wait for the keys they used.
    CANCELLED             Queue again, without the requests that have ended.
    UNAVAILABLE           Delay and retry for up to five seconds, or give it back to its proxy.
    WATCH_BROKEN          EXEC replies null.
    REFUSED, TRY_AGAIN    Reply with the error. A script that skipped replies first runs again.

Before any of the last three, a group is split and each request is tried apart.

Invariants:
- The commit point is the decision record in this shard's log. Without one the transaction is
  aborted (presumed abort). The local branch's changes are in the same frame, and need no prepare.
- No reply leaves, and no other shard is told to commit, before that frame is committed.
- A request's effects or decision and its reply are in one turn. One that has ended never commits.
- A failed attempt is aborted on every shard, and a retry has a new id.
"""

import logging
from functools import cache, partial
from typing import Final

from greenlet import greenlet

from slotwise.node.commands.table import Command
from slotwise.node.engine.client import Client
from slotwise.node.txn.attempt import Attempt
from slotwise.node.txn.blocked_requests import BlockedRequests
from slotwise.node.txn.context import TxnContext
from slotwise.node.txn.decisions import Decisions
from slotwise.node.txn.group_run import GroupRun
from slotwise.node.txn.grouping import Group, RequestQueue
from slotwise.node.txn.messages import AttemptFailed, AttemptStatus, transaction_id
from slotwise.node.txn.participant import Participant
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
# A script that runs for this many ticks is started again in a group of its own. Requests that wait
# for it, or as long for their locks, go on without their extras.
_LONG_TICKS: Final = 2


class Coordinator:
    def __init__(self, context: TxnContext, participant: Participant) -> None:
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
        self._participant = participant
        self._arrivals = 0
        self._attempts_begun = 0
        self._requests: dict[SpanningRequest, None] = {}
        self._queue = RequestQueue()
        self._runs: dict[GroupRun, None] = {}
        # The groups whose other shards have yet to be told to commit.
        self._committing: dict[Group, None] = {}
        self._delayed: list[SpanningRequest] = []
        self._is_start_due = False

    @property
    def waiting(self) -> int:
        return len(self._queue.waiting)

    def submit(
        self, client: Client, command: Command, args: list[bytes], keys: list[bytes]
    ) -> None:
        if self._context.led is None:
            self._engine.dispatcher.reject(client, command, _NOT_LEADING)
            return
        self._arrivals += 1
        request = SpanningRequest(self._services, self._arrivals, client, command, args, keys)
        self._requests[request] = None
        self._engine.park(client, request)
        self._enqueue(request)

    def retry_delayed(self) -> None:
        delayed, self._delayed = self._delayed, []
        for request in delayed:
            self._enqueue(request)

    def tick(self) -> None:
        # A commit may be slow, or given up.
        for group in list(self._committing):
            self._committed(group)
        for run in list(self._runs):
            run.attempt.tick()
            run.ticks += 1
            if run.ticks >= _LONG_TICKS:
                self._check_slow_run(run)

    def step_down(self) -> None:
        for attempt in self.attempts.values():
            attempt.fail(AttemptFailed(AttemptStatus.CANCELLED))
        for request in list(self._requests):
            request.refuse(_NOT_LEADING)
        for group in list(self._committing):
            self._committed(group)
        self.decisions.step_down()

    def _ended(self, request: SpanningRequest) -> None:
        del self._requests[request]
        if request.may_block:
            self.blocked_requests.unregister(request)

    def _enqueue(self, request: SpanningRequest) -> None:
        request.is_running = True
        self._queue.add(request)
        self._start_soon()

    def _start_soon(self) -> None:
        if not self._is_start_due and self._queue.has_work():
            self._is_start_due = True
            self._context.scheduler.soon(self._start)

    def _start(self) -> None:
        self._is_start_due = False
        self._queue.place()
        while groups := self._queue.take_new_groups():
            for group in groups:
                greenlet(self._run_group).switch(group)

    def _run_group(self, group: Group) -> None:
        led, cluster = self._context.led, self._context.topology.map
        if led is not None and cluster is not None:
            self._attempts_begun += 1
            name = transaction_id(cluster, led, self._attempts_begun)
            attempt = Attempt(name, self._context, self._participant, cluster)
            run = GroupRun(group, attempt, self._queue, self.blocked_requests)
            status, message = self._attempt(run)
            group.has_met_a_lock = attempt.has_met_a_lock
            self._conclude(run, status, message)
        if group not in self._committing:
            self._end(group)

    def _committed(self, group: Group) -> None:
        if group in self._committing:
            del self._committing[group]
            self._end(group)

    def _end(self, group: Group) -> None:
        self._queue.end(group)
        self._start_soon()

    def _attempt(self, run: GroupRun) -> tuple[AttemptStatus, str]:
        attempt = run.attempt
        self.attempts[attempt.id], self._runs[run] = attempt, None
        try:
            if self._has_no_slots():
                raise AttemptFailed(AttemptStatus.TRY_AGAIN, _MISPLACED)
            run.run()
            if attempt.has_written:
                self._context.require_log()
        except AttemptFailed as failure:
            return failure.status, failure.message
        except Exception:
            log.exception("Internal error in a request that spans shards")
            return AttemptStatus.REFUSED, "ERR internal error; see the log"
        finally:
            del self.attempts[attempt.id], self._runs[run]
        return AttemptStatus.DONE, ""

    def _conclude(self, run: GroupRun, status: AttemptStatus, message: str) -> None:
        attempt, requests = run.attempt, run.group.requests
        run.group.is_open = False
        for request in run.left_out:
            request.is_contended = True
            self._enqueue(request)
        if status is AttemptStatus.DONE:
            self._commit(attempt, run.group)
            return
        self.retries += 1
        attempt.abort()
        if status is AttemptStatus.CONFLICT:
            run.learn_from_conflict()
        elif status in (AttemptStatus.REFUSED, AttemptStatus.TRY_AGAIN) and attempt.has_presumed:
            # Run it again with every reply awaited, so it gets the error at the right call.
            for request in requests:
                request.may_presume = False
        elif status is not AttemptStatus.CANCELLED:
            self._give_up(requests, status, message)
            return
        for request in requests:
            self._enqueue(request)

    def _check_slow_run(self, run: GroupRun) -> None:
        """Extras would tie unrelated keys to a slow transaction."""
        keys = set(run.group.keys)
        for waiting in self._queue.waiting + run.left_out:
            if not keys.isdisjoint(waiting.keys) and waiting.drop_extras():
                self._start_soon()
        if run.is_locking:
            for request in run.group.requests:
                if request.drop_extras():
                    run.attempt.fail(AttemptFailed(AttemptStatus.CANCELLED))
        elif run.current is not None and run.current.has_script:
            self._check_script(run, run.current)

    def _check_script(self, run: GroupRun, request: SpanningRequest) -> None:
        if len(run.group.requests) > 1 or request.has_extras:
            if not run.drop_running_follower():
                request.may_group = False
                request.drop_extras()
            run.attempt.fail(AttemptFailed(AttemptStatus.CANCELLED))
        elif (error := self.scripts.busy_error(run.attempt)) is not None:
            run.attempt.refuse_waiters(error.message)
            keys = set(run.group.keys)
            for waiting in self._queue.waiting + run.left_out:
                if not (waiting.is_over or keys.isdisjoint(waiting.keys)):
                    waiting.refuse(error)

    def _has_no_slots(self) -> bool:
        """Such a shard may leave the map, and take its decisions along."""
        shard = self._context.topology.my_shard
        return shard is None or not shard.slots

    def _commit(self, attempt: Attempt, group: Group) -> None:
        """The outbox holds the replies until everything logged here is committed."""
        self.commits += 1
        self._engine.dispatcher.read_clock()
        if writers := attempt.commit():
            # The next group then finds the keys free, and its first round goes with the Commit.
            self._committing[group] = None
            self._engine.outbox.after_commit(partial(self._committed, group))
            self.decisions.commit(attempt.id, writers)
        for request in group.requests:
            if request.is_over:
                continue
            if request.blocked is not None:
                request.is_running, request.gives_up_at = False, 0.0
                request.block(request.blocked)
                self.blocked_requests.found_nothing(request)
                continue
            request.answer(attempt.has_written)
        # Ahead of these clients' next requests, and of the next group.
        self._engine.blocking.serve_ready()

    def _give_up(self, group: list[SpanningRequest], status: AttemptStatus, message: str) -> None:
        now = self._context.scheduler.now()
        for request in group:
            if request.is_over:
                continue
            if request.drop_extras():
                self._enqueue(request)
                continue
            # Retry each request alone, as the failure may be due to only one of them.
            request.runs_apart = True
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
