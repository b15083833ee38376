"""The coordinator's queue. It puts requests into groups, each of which is one transaction.

A group is *open* until it has its locks, and may open once more before it votes. A request that
shares a key with an open group joins it. One that shares a key with a closed group waits until that
has released its locks. Requests that have met no other transaction's lock share one group, which
waits for none.

Invariants:
- A key belongs to at most one group.
- No request passes an earlier one that shares a key with it, unless one of them runs apart.
"""

from typing import Final

from slotwise.node.txn.request import SpanningRequest

_LARGEST_GROUP: Final = 256


class Group:
    def __init__(self, waits: bool, is_shared: bool) -> None:
        # Whether it waits for its locks.
        self.waits = waits
        # Whether other requests may join it at all, and whether they may now.
        self.is_shared = self.is_open = is_shared
        self.is_running = False
        # If so, the next group on its keys is likely to as well.
        self.has_met_a_lock = False
        self.requests: list[SpanningRequest] = []
        self.keys: list[bytes] = []

    def has_room(self) -> bool:
        return self.is_open and len(self.requests) < _LARGEST_GROUP

    def close(self) -> None:
        self.is_open = False
        self.requests.sort(key=_arrival)


class RequestQueue:
    def __init__(self) -> None:
        self.waiting: list[SpanningRequest] = []
        self._owners: dict[bytes, Group] = {}
        self._unstarted: list[Group] = []
        self._is_sorted = True

    def add(self, request: SpanningRequest) -> None:
        if len(self.waiting) > 0 and request.number < self.waiting[-1].number:
            self._is_sorted = False
        self.waiting.append(request)

    def has_work(self) -> bool:
        return len(self.waiting) > 0 or len(self._unstarted) > 0

    def place(self) -> None:
        """Put every request that need not wait into a group."""
        queue, self.waiting = self.waiting, []
        if not self._is_sorted:
            self._is_sorted = True
            queue.sort(key=_arrival)
        passed: set[bytes] = set()
        shared: Group | None = None
        for request in queue:
            if request.is_over:
                continue
            if request.runs_apart:
                self._new_group(request).requests.append(request)
                continue
            group = self._owner_of(request)
            if not (passed.isdisjoint(request.keys) and self._may_join(request, group)):
                passed.update(request.keys)
                self.waiting.append(request)
                continue
            if group is None and request.may_group and not request.is_contended:
                if shared is None or not shared.has_room():
                    shared = self._new_group(request)
                group = shared
            self._join(request, self._new_group(request) if group is None else group)

    def place_late(self, group: Group) -> None:
        """Open a running group for a moment."""
        group.is_open = group.is_running = True
        self.place()
        group.is_open = False

    def take_new_groups(self) -> list[Group]:
        groups, self._unstarted = self._unstarted, []
        return groups

    def end(self, group: Group) -> None:
        if group.has_met_a_lock:
            for request in self.waiting:
                request.is_contended = request.is_contended or self._owner_of(request) is group
        for key in group.keys:
            del self._owners[key]

    def _owner_of(self, request: SpanningRequest) -> Group | None:
        for key in request.keys:
            group = self._owners.get(key)
            if group is not None:
                return group
        return None

    def _may_join(self, request: SpanningRequest, group: Group | None) -> bool:
        if group is None:
            return True
        if not (request.may_group and group.has_room()):
            return False
        # It can neither wait for a lock there, nor let those go first who blocked before it.
        if group.is_running and (request.is_contended or request.may_block):
            return False
        return all(self._owners.get(key, group) is group for key in request.keys)

    def _new_group(self, first: SpanningRequest) -> Group:
        group = Group(first.is_contended, first.may_group and not first.runs_apart)
        self._unstarted.append(group)
        return group

    def _join(self, request: SpanningRequest, group: Group) -> None:
        group.requests.append(request)
        for key in request.keys:
            if key not in self._owners:
                self._owners[key] = group
                group.keys.append(key)


def _arrival(request: SpanningRequest) -> int:
    return request.number
