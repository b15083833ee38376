"""Blocked requests whose keys are on several shards. The keys' owners say when to try again."""

from collections.abc import Callable

from slotwise.node.txn.alarms import Place
from slotwise.node.txn.attempt import Attempt
from slotwise.node.txn.messages import Listen, Wake
from slotwise.node.txn.peers import PrimaryLink
from slotwise.node.txn.request import SpanningRequest


class _Queue:
    def __init__(self) -> None:
        self.peer: PrimaryLink | None = None
        # By the group of their commands, which says what type they wait for; oldest first.
        self.requests: dict[str, dict[SpanningRequest, None]] = {}


class _Sleeper:
    def __init__(self, places: list[Place]) -> None:
        self.places = places
        # The keys that it was woken for, and whether that was since its attempt began.
        self.woken_for: dict[Place, None] = {}
        self.has_missed_a_change = False


class Sleepers:
    def __init__(self, run: Callable[[SpanningRequest], None]) -> None:
        self._run = run
        self._queues: dict[Place, _Queue] = {}
        self._sleepers: dict[SpanningRequest, _Sleeper] = {}

    def enlist(self, request: SpanningRequest, attempt: Attempt) -> None:
        """Before each attempt, so that no change falls between its look and its sleep."""
        places = [(request.client.db.index, key) for key in sorted(request.keys.keys)]
        self._sleepers.setdefault(request, _Sleeper(places)).has_missed_a_change = False
        for place in places:
            queue = self._queues.setdefault(place, _Queue())
            queue.requests.setdefault(request.command.group, {})[request] = None
        for place in places:
            queue, peer = self._queues[place], attempt.share_of(place[1]).peer
            if queue.peer is not peer:
                _stop_listening(queue, place)
                queue.peer = peer
                peer.send(Listen(*place, True))

    def found_nothing(self, request: SpanningRequest) -> None:
        sleeper = self._sleepers[request]
        if sleeper.has_missed_a_change:
            self._run(request)
        else:
            sleeper.woken_for = {}

    def dismiss(self, request: SpanningRequest) -> None:
        sleeper = self._sleepers.pop(request, None)
        if sleeper is None:
            return
        for place in sleeper.places:
            queue = self._queues[place]
            requests = queue.requests[request.command.group]
            del requests[request]
            if not requests:
                del queue.requests[request.command.group]
            elif place in sleeper.woken_for:
                # It may have left something there for the next in line.
                self._rouse(next(iter(requests)), place)
            if not queue.requests:
                _stop_listening(self._queues.pop(place), place)

    def wake(self, message: Wake) -> None:
        place = message.db, message.key
        queue = self._queues.get(place)
        for group, requests in queue.requests.items() if queue else ():
            if group == "stream":
                for request in requests:
                    self._rouse(request, place)
            elif message.may_exist:
                self._rouse(next(iter(requests)), place)

    def wake_all(self, through: PrimaryLink | None = None) -> None:
        """Changes may have gone unreported. The next attempts find out whom to listen to."""
        for place, queue in self._queues.items():
            if through is None or queue.peer is through:
                for requests in queue.requests.values():
                    for request in requests:
                        self._rouse(request, place)

    def _rouse(self, request: SpanningRequest, place: Place) -> None:
        sleeper = self._sleepers[request]
        sleeper.woken_for[place] = None
        sleeper.has_missed_a_change = True
        if not request.is_running:
            self._run(request)


def _stop_listening(queue: _Queue, place: Place) -> None:
    if queue.peer is not None:
        queue.peer.send(Listen(*place, False))
