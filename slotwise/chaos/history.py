"""Judges what clients saw of lists that they only append to, and read the last item of.

Every appended value is unique, so a key's final list gives the one order in which its operations
can have taken effect. The history is linearizable if that order agrees with the clock.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import Literal


@dataclass
class ListAppend:
    key: bytes
    value: bytes
    start: float
    # When it was answered with success. Without an answer it may take effect at any time.
    end: float = inf
    # The list's length in the answer.
    length: int | None = None
    # Answered with an error that says that nothing was done.
    is_refused: bool = False


@dataclass
class Read:
    key: bytes
    # The list's last item; None if it was empty.
    value: bytes | None
    start: float
    end: float
    # A replica's answer may be old, but never one that is later undone.
    may_be_stale: bool = False


Operation = ListAppend | Read
Kind = Literal["lost", "duplicated", "phantom", "undone", "reordered", "stale"]


@dataclass(frozen=True)
class Violation:
    kind: Kind
    operation: Operation

    def __str__(self) -> str:
        return f"{self.kind}: {self.operation}"


def violations(
    history: Iterable[Operation], finals: Mapping[bytes, Sequence[bytes]]
) -> list[Violation]:
    """`finals` has each key's whole list, read after every operation had ended or been given up."""
    by_key: defaultdict[bytes, list[Operation]] = defaultdict(list)
    for operation in history:
        by_key[operation.key].append(operation)
    return [found for key in finals for found in _judge(key, by_key[key], finals[key])]


def _judge(key: bytes, operations: list[Operation], final: Sequence[bytes]) -> Iterator[Violation]:
    counts = Counter(final)
    lengths: dict[bytes | None, int] = {value: index + 1 for index, value in enumerate(final)}
    lengths[None] = 0
    sent = {
        each.value for each in operations if isinstance(each, ListAppend) and not each.is_refused
    }
    yield from (
        Violation("phantom", ListAppend(key, value, 0)) for value in counts if value not in sent
    )
    ranked: list[tuple[int, Operation]] = []
    for operation in operations:
        length = lengths.get(operation.value)
        if isinstance(operation, Read):
            if length is None:
                yield Violation("undone", operation)
            else:
                ranked.append((2 * length + 1, operation))
        elif length is None:
            if operation.end < inf:
                yield Violation("lost", operation)
        elif counts[operation.value] > 1:
            yield Violation("duplicated", operation)
        elif operation.length not in (None, length):
            yield Violation("reordered", operation)
        else:
            ranked.append((2 * length, operation))
    yield from _real_time_violations(ranked)


def _real_time_violations(ranked: list[tuple[int, Operation]]) -> Iterator[Violation]:
    """The operations that began only after one that is later in the order had ended."""
    earliest_end = inf
    # Reads of one value have no order among themselves: later starts go first, and cannot clash.
    for _, operation in sorted(ranked, key=lambda pair: (pair[0], pair[1].start), reverse=True):
        is_read = isinstance(operation, Read)
        is_excused = isinstance(operation, Read) and operation.may_be_stale
        if operation.start > earliest_end and not is_excused:
            yield Violation("stale" if is_read else "reordered", operation)
        earliest_end = min(earliest_end, operation.end)
