"""Blocked requests whose keys span shards. The keys' owners send Wake when to try again."""

from collections.abc import Callable
from itertools import islice

from slotwise.node.commands.routing import Span
from slotwise.node.store.value import Value
from slotwise.node.txn.attempt import Attempt
from slotwise.node.txn.messages import Listen, Wake
from slotwise.node.txn.peers import PrimaryLink
from slotwise.node.txn.request import SpanningRequest
from slotwise.node.txn.wakeups import DbKey


class _KeyQueue:
    def __init__(self) -> None:
        self.peer: PrimaryLink | None = None
        # By the group of their commands, which says what type they wait for; oldest first.
        self.requests: dict[str, dict[SpanningRequest, None]] = {}


class _BlockedState:
    def __init__(self, db_keys: list[DbKey]) -> None:
        self.db_keys = db_keys
        # The keys that it was woken for, and whether that happened during its current attempt.
        self.woken_for: dict[DbKey, None] = {}
        self.has_missed_a_change = False


class BlockedRequests:
    def __init__(self, run: Callable[[SpanningRequest], None]) -> None:
        self._run = run
        self._queues: dict[DbKey, _KeyQueue] = {}
        self._states: dict[SpanningRequest, _BlockedState] = {}

    def register(self, request: SpanningRequest, attempt: Attempt) -> None:
        """Call before each attempt, so that no change between its read and its blocking is lost."""
        db_keys = _awaited_by(request)
        self._states.setdefault(request, _BlockedState(db_keys)).has_missed_a_change = False
        for db_key in db_keys:
            queue = self._queues.setdefault(db_key, _KeyQueue())
            queue.requests.setdefault(request.command.group, {})[request] = None
        for db_key in db_keys:
            queue, peer = self._queues[db_key], attempt.branch_of(db_key[1]).peer
            if queue.peer is not peer:
                _stop_listening(queue, db_key)
                queue.peer = peer
                peer.send(Listen(*db_key, True))

    def found_nothing(self, request: SpanningRequest) -> None:
        state = self._states[request]
        if state.has_missed_a_change:
            self._run(request)
        else:
            state.woken_for = {}

    def unregister(self, request: SpanningRequest) -> None:
        state = self._states.pop(request, None)
        if state is None:
            return
        for db_key in state.db_keys:
            queue = self._queues[db_key]
            requests = queue.requests[request.command.group]
            del requests[request]
            if not requests:
                del queue.requests[request.command.group]
            elif db_key in state.woken_for:
                # Pass the wakeup on, as the key may still have items for the next request.
                self._wake_request(next(iter(requests)), db_key)
            if not queue.requests:
                _stop_listening(self._queues.pop(db_key), db_key)

    def wake(self, message: Wake) -> None:
        db_key = message.db, message.key
        queue = self._queues.get(db_key)
        for group, requests in queue.requests.items() if queue else ():
            if group == "stream":
                for request in requests:
                    self._wake_request(request, db_key)
            elif message.may_exist:
                self._wake_request(next(iter(requests)), db_key)

    def wake_earlier(self, request: SpanningRequest) -> None:
        """Before a request that may block takes an item: those that already wait come first."""
        for db_key in _awaited_by(request):
            queue = self._queues.get(db_key)
            value = request.client.db.table.peek(db_key[1])
            if queue is None or queue.peer is None or request.command.group == "stream":
                continue
            # How many items another shard has is not known here.
            count = value.length() if isinstance(value, Value) else int(queue.peer.link is not None)
            for earlier in islice(queue.requests.get(request.command.group, {}), count):
                if earlier.number < request.number:
                    self._wake_request(earlier, db_key)

    def wake_all(self, through: PrimaryLink | None = None) -> None:
        """For when a Wake may have been lost. The new attempts register with the current owners."""
        for db_key, queue in self._queues.items():
            if through is None or queue.peer is through:
                for requests in queue.requests.values():
                    for request in requests:
                        self._wake_request(request, db_key)

    def _wake_request(self, request: SpanningRequest, db_key: DbKey) -> None:
        state = self._states[request]
        state.woken_for[db_key] = None
        state.has_missed_a_change = True
        if not request.is_running:
            self._run(request)


def _awaited_by(request: SpanningRequest) -> list[DbKey]:
    keys = request.command.keys(request.args)
    sources = keys[:1] if request.command.span is Span.MOVE_ITEM else sorted(set(keys))
    return [(request.client.db.index, key) for key in sources]


def _stop_listening(queue: _KeyQueue, db_key: DbKey) -> None:
    if queue.peer is not None:
        queue.peer.send(Listen(*db_key, False))
