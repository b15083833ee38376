"""Groups requests into shared transactions, so that they share locks, messages and log records."""

from typing import Final

from slotwise.node.txn.locks import KeySet
from slotwise.node.txn.request import SpanningRequest

_LARGEST_GROUP: Final = 256
# A group's scripts run in sequence, and a conflict in one repeats them all.
_LONGEST_CHAIN: Final = 16


class Grouping:
    """Simple reads go together, and so do simple writes, and scripts that declare a common key."""

    def __init__(self, under_way: list[KeySet]) -> None:
        self.groups: list[list[SpanningRequest]] = []
        self._taken = KeySet(set().union(*(each.keys for each in under_way)))
        # The latest group of simple requests, by whether they only read.
        self._simple: dict[bool, list[SpanningRequest]] = {}
        self._chains: dict[bytes, list[SpanningRequest]] = {}

    def place(self, request: SpanningRequest) -> bool:
        """False for a write whose keys are in use. It stays queued and joins a later, larger group,
        which is cheaper than waiting alone for the locks."""
        if not request.may_group:
            self.groups.append([request])
            return True
        is_free = request.only_reads or not request.keys.overlaps(self._taken)
        if is_free and request.has_script:
            is_free = self._chain(request)
        elif is_free:
            self._join_simple(request)
        if not is_free:
            self._taken.add(request.keys)
        return is_free

    def _join_simple(self, request: SpanningRequest) -> None:
        group = self._simple.get(request.only_reads)
        if group is None or len(group) == _LARGEST_GROUP:
            group = self._simple[request.only_reads] = []
            self.groups.append(group)
        group.append(request)

    def _chain(self, request: SpanningRequest) -> bool:
        common = request.keys.keys & self._chains.keys()
        chain = self._chains[min(common)] if common else []
        if len(chain) == _LONGEST_CHAIN:
            return False
        if not chain:
            self.groups.append(chain)
        chain.append(request)
        self._chains.update(dict.fromkeys(request.keys.keys, chain))
        return True
