"""Takes one group through one attempt: locks its keys, runs its requests in order, and votes.

A request that cannot have its keys, or whose turn would come too late, is left out. It goes back to
the queue, and so does every later one that shares a key with it. A follower stays in its pipeline.
"""

from typing import Final

from slotwise.node.txn.attempt import Attempt
from slotwise.node.txn.blocked_requests import BlockedRequests
from slotwise.node.txn.grouping import Group, RequestQueue
from slotwise.node.txn.messages import AttemptFailed, AttemptStatus
from slotwise.node.txn.request import SpanningRequest
from slotwise.node.wire.errors import CommandError

# Requests that each need round trips do better side by side, or in the next tenure of the locks.
_MOST_ROUND_TRIPS: Final = 32
# A request and its followers are answered at once, and their replies are logged.
_MOST_REPLY_BYTES: Final = 1024**2
# After a conflict, how long a request waits for a key that it finds as it runs. It doubles.
_FIRST_PATIENCE_SECONDS: Final = 0.005
_MOST_DOUBLINGS: Final = 9


class GroupRun:
    def __init__(
        self, group: Group, attempt: Attempt, queue: RequestQueue, blocked: BlockedRequests
    ) -> None:
        self.group = group
        self.attempt = attempt
        self.left_out: list[SpanningRequest] = []
        # The request that is running, and the ticks since the run or its latest request began.
        self.current: SpanningRequest | None = None
        self.ticks = 0
        self._queue = queue
        self._blocked = blocked
        # For each request that has begun, where its further keys start in `attempt.asked`.
        self._starts: list[int] = []
        # For each of the attempt's positions: the request, and which of its followers or -1.
        self._positions: list[tuple[SpanningRequest, int]] = []

    @property
    def is_locking(self) -> bool:
        return len(self._positions) == 0

    def run(self) -> None:
        group, attempt = self.group, self.attempt
        is_locked_first = group.waits or any(each.wants_copies() for each in group.requests)
        if is_locked_first:
            self._lock()
        group.close()
        self._leave_out_refused()
        round_trips = attempt.round_trips
        self._plan_from(0)
        if attempt.round_trips > round_trips and self._may_take_late_arrivals():
            self._take_late_arrivals()
        self.current = None
        attempt.prepare()
        self._check_blocked_clients()
        for request in group.requests:
            if request.blocked is None and request.has_ended():
                raise AttemptFailed(AttemptStatus.CANCELLED)

    def drop_running_follower(self) -> bool:
        """And those behind it. Returns whether it is a follower that is running."""
        request, follower = self._positions[-1]
        if follower >= 0:
            request.keep_followers(follower)
        return follower >= 0

    def learn_from_conflict(self) -> None:
        """The requests that met a lock will first wait for every key that they have used."""
        attempt, requests, refused = self.attempt, self.group.requests, self.attempt.refused
        bounds = self._starts + [len(attempt.asked)] * (len(requests) + 1 - len(self._starts))
        found = {
            each: attempt.asked[bounds[at] : bounds[at + 1]] for at, each in enumerate(requests)
        }
        culprits = [each for each in requests if not refused.isdisjoint(found[each] + each.keys)]
        if len(culprits) == 0:
            culprits = requests if self.current is None else [self.current]
        for request in culprits:
            request.conflicts += 1
            request.is_contended = True
            if request.wants_everything:
                request.runs_apart = True
            else:
                request.keys = list(dict.fromkeys(request.keys + found[request]))

    def _plan_from(self, start: int) -> None:
        group, attempt = self.group, self.attempt
        for request in group.requests[start:]:
            if request.conflicts > 0:
                factor = 1 << min(request.conflicts, _MOST_DOUBLINGS)
                attempt.patience = max(attempt.patience, _FIRST_PATIENCE_SECONDS * factor)
            attempt.may_presume = attempt.may_presume and request.may_presume
        for index in range(start, len(group.requests)):
            request = group.requests[index]
            if index > 0 and (request.goes_first or attempt.round_trips > _MOST_ROUND_TRIPS):
                request.goes_first = False
                self.left_out += group.requests[index:]
                group.requests = group.requests[:index]
                break
            self._plan(request)

    def _may_take_late_arrivals(self) -> bool:
        """A lock that they met would cost the others their work."""
        group = self.group
        is_contended = group.waits or self.attempt.has_met_a_lock or len(self.left_out) > 0
        return group.is_shared and not is_contended

    def _take_late_arrivals(self) -> None:
        """Those that came for its keys while it waited for a shard then share its commits."""
        group, known = self.group, len(self.group.requests)
        self.current = None
        self._queue.place_late(group)
        if len(group.requests) > known:
            found = len(self.attempt.asked)
            self._ask_for_keys(known)
            # No running request has found these.
            del self.attempt.asked[found:]
            self.attempt.move_clock_on()
            self._plan_from(known)

    def _lock(self) -> None:
        group, attempt = self.group, self.attempt
        known = 0
        if group.waits:
            if group.requests[0].runs_apart and group.requests[0].wants_everything:
                attempt.all_branches()
            known = self._ask_for_keys(0)
            attempt.lock_in_order()
        for request in group.requests.copy():
            if request.may_block:
                self._blocked.wake_earlier(request)
        self._queue.place()
        group.is_open = False
        self._ask_for_keys(known)
        attempt.lock_free_keys()

    def _ask_for_keys(self, start: int) -> int:
        attempt = self.attempt
        keys: dict[bytes, None] = {}
        to_copy: dict[int, list[bytes]] = {}
        for request in self.group.requests[start:]:
            for key in request.keys:
                keys[key] = None
            if request.wants_copies():
                wanted = to_copy.setdefault(int(request.client.db.index), [])
                for key in request.keys:
                    # A script's commands mostly have one key, and run in place if it is here.
                    if not (request.has_script and attempt.branch_of(key).is_local):
                        wanted.append(key)
        for key in keys:
            attempt.branch_of(key).lock(key)
        # A name is copied in one database at a time.
        if len(to_copy) > 0:
            db = min(to_copy)
            attempt.ask_for_copies(db, to_copy[db])
        return len(self.group.requests)

    def _leave_out_refused(self) -> None:
        refused, self.attempt.refused = self.attempt.refused, set()
        staying: list[SpanningRequest] = []
        for request in self.group.requests:
            if request.has_ended():
                continue
            if len(refused) == 0 or refused.isdisjoint(request.keys):
                staying.append(request)
            else:
                refused.update(request.keys)
                self.left_out.append(request)
        self.group.requests = staying
        if len(staying) == 0:
            raise AttemptFailed(AttemptStatus.CANCELLED)

    def _plan(self, request: SpanningRequest) -> None:
        attempt = self.attempt
        attempt.next_request()
        if request.is_over:
            raise AttemptFailed(AttemptStatus.CANCELLED)
        self._starts.append(len(attempt.asked))
        self._positions.append((request, -1))
        self.current, self.ticks = request, 0
        had_everything = attempt.wants_everything
        if request.may_block:
            self._blocked.register(request, attempt)
        most_bytes = attempt.reply_bytes + _MOST_REPLY_BYTES
        try:
            request.plan(attempt)
            self._plan_followers(request, most_bytes)
        except CommandError as error:
            if not (request.is_over or self.drop_running_follower()):
                request.refuse(error)
            raise AttemptFailed(AttemptStatus.CANCELLED) from None
        finally:
            if attempt.wants_everything and not had_everything:
                request.wants_everything = True
        self._check_blocked_clients()

    def _plan_followers(self, request: SpanningRequest, most_bytes: int) -> None:
        attempt, index = self.attempt, 0
        while index < request.follower_count:
            attempt.flush_here()
            has_lasted = self.ticks > 0 or attempt.round_trips > _MOST_ROUND_TRIPS
            if has_lasted or attempt.reply_bytes > most_bytes:
                request.keep_followers(index)
                return
            self._positions.append((request, index))
            attempt.next_request()
            request.plan_follower(attempt, index)
            index += 1

    def _check_blocked_clients(self) -> None:
        """The next attempt ends before the request that would pass one."""
        position = self.attempt.awaited.first_to_pass()
        if position == 0:
            return
        request, follower = self._positions[position - 1]
        if follower >= 0:
            request.keep_followers(follower)
        else:
            request.goes_first = True
        raise AttemptFailed(AttemptStatus.CANCELLED)
