"""The memory count and the undo log, which every change to the data set updates."""

from collections.abc import Callable
from functools import partial

from mypy_extensions import i64


class UndoLog:
    """While `recording`, each primitive change records the call that reverses it."""

    def __init__(self) -> None:
        self.recording = False
        # Actions that the latest recording deferred. Its owner runs them if it commits.
        self.commit_actions: list[Callable[[], object]] = []
        self._steps: list[Callable[[], object]] = []

    def note(self, action: Callable[..., object], *args: object) -> None:
        self._steps.append(partial(action, *args))

    def on_commit(self, action: Callable[..., object], *args: object) -> None:
        self.commit_actions.append(partial(action, *args))

    def start(self) -> None:
        self.commit_actions = []
        self.recording = True

    def stop(self) -> list[Callable[[], object]]:
        """End the recording. Calling the result's steps in order undoes what was recorded."""
        steps, self._steps = self._steps, []
        self.recording = False
        steps.reverse()
        return steps


class MemoryAccount:
    """The memory use of one database, and the undo log for its values."""

    def __init__(self, undo: UndoLog) -> None:
        self.used: i64 = 0
        # How many values say `needs_newest_rdb`. That decides a snapshot's version.
        self.newest_rdb_values: i64 = 0
        self.undo = undo


def bytes_size(data: bytes) -> i64:
    """What CPython allocates for a bytes object: a 33-byte header, rounded up to 16. It shares
    one object among all equal strings of one byte or none."""
    length: i64 = len(data)
    return (length + 48) & ~15 if length > 1 else i64(0)
