"""The list type."""

from __future__ import annotations

from typing import Final

from librt.strings import BytesWriter
from mypy_extensions import i64, mypyc_attr, u8

from slotwise.node.config.kinds import Integer
from slotwise.node.config.settings import Config, Setting
from slotwise.node.store import events, packing
from slotwise.node.store.accounting import bytes_size
from slotwise.node.store.list_blocks import BLOCK_ITEMS, PER_ITEM, Blocks, block_of, size_unpacked
from slotwise.node.store.value import PREFETCHED_MEMBERS, Value
from slotwise.node.wire.numbers import parse_int

LISTPACK_SIZE: Final = Setting(
    "list-max-listpack-size",
    Integer(-(2**31), 2**31 - 1),
    "-2",
    "OBJECT ENCODING says listpack for a list of up to this many items; -1 to -5 mean 4 to 64 KB.",
    aliases=("list-max-ziplist-size",),
)

_OVERHEAD: Final = 144
_SPREAD_OVERHEAD: Final = 256
# An end that has just given up a block keeps some items, so that a few pops do not take it back.
_LONGEST_END: Final = BLOCK_ITEMS + 32
# Fewer than a block has, as most long lists are seldom popped.
_ITEMS_UNPACKED_AT_ONCE: Final = 16
# The head of every list that was always short. Nothing is added to it.
_NO_HEAD: Final[list[bytes]] = []


@mypyc_attr(acyclic=True)
class ItemList(Value):
    """A head, packed blocks and a tail, any of which may be empty. The head is in reverse, so both
    ends grow by appending. Until a list is first long it is all tail."""

    def __init__(self, items: list[bytes]) -> None:
        """Takes `items` over."""
        super().__init__(_OVERHEAD + size_unpacked(items))
        self._head = _NO_HEAD
        self._middle: Blocks | None = None
        self._tail = items
        self._limit_end(False)

    def type_name(self) -> bytes:
        return b"list"

    def event_class(self) -> i64:
        return events.LIST

    def encoding(self, config: Config) -> bytes:
        setting = config[LISTPACK_SIZE]
        room = 8192 if setting >= 0 else 2048 << min(-setting, 5)
        if self.length() > (room if setting < 0 else min(max(setting, 1), room)):
            return b"quicklist"
        for item in self.items():
            room -= _packed_size(item)
            if room < 7:
                return b"quicklist"
        return b"listpack"

    def length(self) -> i64:
        return self._tail_start() + len(self._tail)

    def prefetch(self, step: i64, member: bytes) -> i64:
        total, tail = self.length(), self._tail
        if step == 1 and len(tail) > 0:
            total += len(tail[-1])
        elif step == 2 and len(self._head) > 0:
            total += len(self._head[-1])
        elif step == 2 and len(tail) <= PREFETCHED_MEMBERS:
            total += size_unpacked(tail)
        return total

    def copy(self) -> ItemList:
        clone = ItemList([])
        clone.size, clone._tail = self.size, self._tail.copy()
        if self._middle is not None:
            clone._head, clone._middle = self._head.copy(), self._middle.copy()
        return clone

    def pack_into(self, out: BytesWriter) -> bool:
        if self.length() > packing.MOST_IN_RECORD:
            return False
        out.append(u8(self.length()))
        packing.pack_into(out, self.items())
        return True

    def free_some(self, count: i64) -> bool:
        middle = self._middle
        while middle is not None and middle.length > 0:
            if count <= 0:
                return False
            count -= middle.pop(False).count
        return True

    def at(self, index: i64) -> bytes:
        head, tail_start = self._head, self._tail_start()
        if index < len(head):
            return head[len(head) - 1 - index]
        if self._middle is None or index >= tail_start:
            return self._tail[index - tail_start]
        return self._middle.at(index - len(head))

    def between(self, start: i64, stop: i64) -> list[bytes]:
        head, tail_start = self._head, self._tail_start()
        if start >= tail_start:
            return self._tail[start - tail_start : stop - tail_start]
        length: i64 = len(head)
        found = head[max(length - stop, i64(0)) : max(length - start, i64(0))]
        found.reverse()
        if self._middle is not None:
            self._middle.collect(max(start - length, i64(0)), min(stop, tail_start) - length, found)
        if stop > tail_start:
            found += self._tail[: stop - tail_start]
        return found

    def items(self) -> list[bytes]:
        return self.between(0, self.length())

    def indexes_of(self, item: bytes, start: i64, stop: i64) -> list[int]:
        """Where a range holds `item`, in ascending order."""
        found: list[int] = []
        length: i64 = len(self._head)
        tail_start = self._tail_start()
        for index in range(start, min(stop, length)):
            if self._head[length - 1 - index] == item:
                found.append(index)
        if self._middle is not None:
            first, last = max(start - length, i64(0)), min(stop, tail_start) - length
            found += [index + length for index in self._middle.indexes_of(item, first, last)]
        for index in range(max(start, tail_start), stop):
            if self._tail[index - tail_start] == item:
                found.append(index)
        return found

    def push(self, item: bytes, left: bool) -> None:
        to_head = left and self._middle is not None
        if left and not to_head:
            self._tail.insert(0, item)
        else:
            self._end(left).append(item)
        self.grow(bytes_size(item) + PER_ITEM)
        self._limit_end(to_head)
        if self.recording():
            self.on_undo(self.pop, left)

    def pop(self, left: bool) -> bytes:
        near, middle = self._end(left), self._middle
        if len(near) == 0 and middle is not None and middle.length > 0:
            before = middle.size
            near += middle.take(_ITEMS_UNPACKED_AT_ONCE, left)
            if left:
                near.reverse()
            self.grow(size_unpacked(near) + middle.size - before)
        item = near.pop() if len(near) > 0 else self._end(not left).pop(0)
        self.grow(-bytes_size(item) - PER_ITEM)
        if self.recording():
            self.on_undo(self.push, item, left)
        return item

    def splice(self, start: i64, stop: i64, items: list[bytes]) -> None:
        """Put `items` in place of a range. The cost grows with its distance from the nearer end."""
        if self.recording():
            self.on_undo(self.splice, start, start + len(items), self.between(start, stop))
        length: i64 = len(self._head)
        tail_start, middle = self._tail_start(), self._middle
        if middle is None or start >= tail_start:
            self._edit_end(False, start - tail_start, stop - tail_start, items)
        elif stop <= length:
            self._edit_end(True, length - stop, length - start, items[::-1])
        else:
            before = middle.size
            is_inside = length <= start and stop <= tail_start
            if not (is_inside and middle.edit(start - length, stop - length, items)):
                self._splice_blocks(middle, start, stop, items)
            self.grow(middle.size - before)
        self._limit_end(True)
        self._limit_end(False)

    def _splice_blocks(self, middle: Blocks, start: i64, stop: i64, items: list[bytes]) -> None:
        """What stays of the blocks at the range's edges joins an end if it can."""
        length: i64 = len(self._head)
        tail_start = self._tail_start()
        low = middle.edge(max(start - length, i64(0)), False)
        high = middle.edge(min(stop, tail_start) - length, True)
        items = self.between(min(start, length + low), start) + items
        items += self.between(stop, max(stop, length + high))
        to_tail, to_head = stop >= tail_start, start <= length
        middle.splice(low, high, [] if to_tail or to_head else items)
        if to_head:
            self._edit_end(True, 0, length - start, [] if to_tail else items[::-1])
        if to_tail:
            self._edit_end(False, 0, stop - tail_start, items)

    def _tail_start(self) -> i64:
        return i64(0) if self._middle is None else len(self._head) + self._middle.length

    def _end(self, left: bool) -> list[bytes]:
        return self._head if left else self._tail

    def _edit_end(self, left: bool, start: i64, stop: i64, items: list[bytes]) -> None:
        end = self._end(left)
        self.grow(size_unpacked(items) - size_unpacked(end[start:stop]))
        end[start:stop] = items

    def _limit_end(self, left: bool) -> None:
        end = self._end(left)
        if len(end) <= _LONGEST_END:
            return
        if self._middle is None:
            self._head, self._middle = [], Blocks()
            self.grow(_SPREAD_OVERHEAD)
        before, sealed = self._middle.size, i64(0)
        while len(end) - sealed > _LONGEST_END:
            items = end[sealed : sealed + BLOCK_ITEMS]
            if left:
                items.reverse()
            self._middle.push(block_of(items), left)
            sealed += BLOCK_ITEMS
        self.grow(self._middle.size - before)
        self._edit_end(left, 0, sealed, [])


def unpack_list(data: bytes, start: i64) -> ItemList:
    return ItemList(packing.unpack(data, start + 1, data[start], []))


def _packed_size(item: bytes) -> int:
    """The room that Redis's listpack format gives an item."""
    number = parse_int(item)
    if number is None:
        size = len(item) + (1 if len(item) < 64 else 2 if len(item) < 4096 else 5)
        return size + (1 if size < 128 else 2 if size < 16383 else 3)
    if 0 <= number < 128:
        return 2
    for bits, size in ((12, 3), (15, 4), (23, 5), (31, 6)):
        if -(1 << bits) <= number < 1 << bits:
            return size
    return 10
