"""The control plane's persistent state, and the queue of actions that wait for it to be saved."""

from collections.abc import Callable
from typing import Final, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from slotwise.cluster.map import ClusterMap, Count, NodeId, SlotRanges
from slotwise.cluster.messages import LogEntry, Stamp

NO_STAMP: Final[Stamp] = (0, 0)


class SavedState(Struct, frozen=True):
    """A new node must have this on disk, with its id, before it talks to anyone."""

    node_id: NodeId
    term: Count = 0
    voted_for: str = ""
    accepted: LogEntry | None = None
    committed: ClusterMap | None = None
    # Distinguishes a node that was removed from one that has yet to join.
    was_member: bool = False
    # The slots that a node without seeds will bring to its cluster.
    claims: SlotRanges = ()
    # Its seeds must not lead it back to the cluster that it has left.
    was_reset: bool = False
    format: Literal[1] = 1

    @property
    def stamp(self) -> Stamp:
        return self.accepted.stamp if self.accepted else NO_STAMP

    @property
    def has_left(self) -> bool:
        """Whether it was removed from its cluster, or reset."""
        if self.committed is None:
            return self.was_reset
        return self.was_member and self.node_id not in self.committed.members

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @staticmethod
    def decode(data: bytes) -> "SavedState":
        """Raises ValueError unless `data` is a well-formed state."""
        return msgspec.msgpack.decode(data, type=SavedState)


class DurableState:
    """The current state, written one save at a time; updates made meanwhile share the next."""

    def __init__(self, state: SavedState, save: Callable[[SavedState], None]) -> None:
        self.state = state
        self.durable = state
        self._save = save
        self._saving: SavedState | None = None
        # A state whose changes can all wait for their save.
        self._deferred: SavedState | None = None
        self._after_this_save: list[Callable[[], None]] = []
        self._after_next_save: list[Callable[[], None]] = []

    def update(self, **fields: object) -> None:
        self.state = replace(self.state, **fields)

    def defer(self, **fields: object) -> None:
        """An update that starts no save until `stop_deferring`, unless something else needs one."""
        can_wait = any(self.state is each for each in (self.durable, self._saving, self._deferred))
        self.update(**fields)
        self._deferred = self.state if can_wait else None

    def stop_deferring(self) -> None:
        self._deferred = None

    def start_afresh(self, state: SavedState) -> None:
        """Replace the state, and drop the actions that waited for the old one."""
        self.durable = state
        self._saving = self._saving and state
        self._after_this_save, self._after_next_save = [], []
        self.state = replace(state)

    def when_durable(self, action: Callable[[], None]) -> None:
        """Runs `action` once the state as it is now is on disk."""
        if self.state is self.durable:
            action()
        elif self.state is self._saving:
            self._after_this_save.append(action)
        else:
            self._after_next_save.append(action)

    def flush(self) -> None:
        can_wait = self.state is self._deferred and not self._after_next_save
        if self._saving is None and self.state is not self.durable and not can_wait:
            self._saving = self.state
            self._after_this_save, self._after_next_save = self._after_next_save, []
            self._save(self.state)

    def saved(self) -> None:
        assert self._saving is not None
        self.durable, self._saving = self._saving, None
        actions, self._after_this_save = self._after_this_save, []
        for action in actions:
            action()
