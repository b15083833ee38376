"""The middle of a long list: blocks of packed items, in a ring that grows at both ends."""

from __future__ import annotations

from typing import Final

from mypy_extensions import i64, mypyc_attr

from slotwise.node.store import packing
from slotwise.node.store.accounting import bytes_size

BLOCK_ITEMS: Final = 128
# An unpacked item's pointer, and its share of the spare room.
PER_ITEM: Final = 10

_BLOCK_OVERHEAD: Final = 88
# Packing longer items would copy much and save little.
_LARGEST_PACKED: Final = 48 * 1024
_FIRST_CELLS: Final = 4


@mypyc_attr(acyclic=True)
class ListBlock:
    """Its content never changes, so copies of a list share that."""

    def __init__(self, content: bytes | list[bytes], count: i64, size: i64) -> None:
        self.content = content
        self.count = count
        self.size = size
        # Its first item's index, plus an amount that is the same for all blocks of a ring.
        self.start: i64 = 0

    def collect(self, start: i64, stop: i64, into: list[bytes]) -> list[bytes]:
        content = self.content
        if isinstance(content, bytes):
            return packing.unpack(content, packing.offset_of(content, start), stop - start, into)
        into += content[start:stop]
        return into

    def items(self) -> list[bytes]:
        return self.collect(0, self.count, [])

    def edited(self, start: i64, stop: i64, items: list[bytes]) -> ListBlock | None:
        """With `items` in place of a range, unless that would be empty or too large."""
        content, count = self.content, self.count - (stop - start) + len(items)
        if not 0 < count <= BLOCK_ITEMS:
            return None
        if not isinstance(content, bytes):
            return block_of(content[:start] + items + content[stop:])
        if len(content) + size_unpacked(items) > _LARGEST_PACKED:
            return None
        before = packing.offset_of(content, start)
        after = packing.skip(content, before, stop - start)
        return _packed_block(content[:before] + packing.pack(items) + content[after:], count)

    def indexes_of(self, item: bytes, start: i64, stop: i64) -> list[int]:
        content = self.content
        if not isinstance(content, bytes):
            return [int(index) for index in range(start, stop) if content[index] == item]
        found: list[int] = []
        index, offset = packing.find_from(content, item, start, packing.offset_of(content, start))
        while 0 <= index < stop:
            found.append(index)
            index, offset = packing.find_from(content, item, index + 1, offset)
        return found


_NO_BLOCK: Final = ListBlock(b"", 0, 0)


def block_of(items: list[bytes]) -> ListBlock:
    """Takes `items` over."""
    size = size_unpacked(items)
    if size > _LARGEST_PACKED:
        return ListBlock(items, len(items), _BLOCK_OVERHEAD + size)
    return _packed_block(packing.pack(items), len(items))


def _packed_block(data: bytes, count: i64) -> ListBlock:
    return ListBlock(data, count, _BLOCK_OVERHEAD + bytes_size(data))


def size_unpacked(items: list[bytes]) -> i64:
    size: i64 = 0
    for item in items:
        size += bytes_size(item) + PER_ITEM
    return size


@mypyc_attr(acyclic=True)
class Blocks:
    """No block is empty. Indexes are those of items, and numbers those of blocks."""

    def __init__(self) -> None:
        self.length: i64 = 0
        self.size: i64 = 0
        self._cells = [_NO_BLOCK] * _FIRST_CELLS
        self._first: i64 = 0
        self._count: i64 = 0
        self._origin: i64 = 0

    def copy(self) -> Blocks:
        clone = Blocks()
        for number in range(self._count):
            block = self._block(number)
            clone.push(ListBlock(block.content, block.count, block.size), False)
        return clone

    def at(self, index: i64) -> bytes:
        block = self._block(self._number_at(index))
        content, index = block.content, index - self._start(block)
        if isinstance(content, bytes):
            return packing.item_at(content, packing.offset_of(content, index))
        return content[index]

    def collect(self, start: i64, stop: i64, into: list[bytes]) -> None:
        while start < stop:
            block = self._block(self._number_at(start))
            base = self._start(block)
            block.collect(start - base, min(stop - base, block.count), into)
            start = base + block.count

    def indexes_of(self, item: bytes, start: i64, stop: i64) -> list[int]:
        found: list[int] = []
        while start < stop:
            block = self._block(self._number_at(start))
            base = self._start(block)
            for index in block.indexes_of(item, start - base, min(stop - base, block.count)):
                found.append(int(base) + index)
            start = base + block.count
        return found

    def edge(self, index: i64, upwards: bool) -> i64:
        """The nearest index in one direction that is not inside a block."""
        if index == self.length:
            return index
        block = self._block(self._number_at(index))
        base = self._start(block)
        return base + block.count if upwards and index > base else base

    def push(self, block: ListBlock, left: bool) -> None:
        if self._count == len(self._cells):
            self._resize(2 * self._count)
        if left:
            self._first -= 1
            self._origin -= block.count
        block.start = self._origin + (i64(0) if left else self.length)
        self._cells[self._cell(i64(0) if left else self._count)] = block
        self._count += 1
        self.length += block.count
        self.size += block.size

    def pop(self, left: bool) -> ListBlock:
        self._count -= 1
        cell = self._cell(i64(0) if left else self._count)
        block, self._cells[cell] = self._cells[cell], _NO_BLOCK
        if left:
            self._first += 1
            self._origin += block.count
        self.length -= block.count
        self.size -= block.size
        if 8 * (self._count + _FIRST_CELLS) < len(self._cells):
            self._resize(len(self._cells) // 4)
        return block

    def take(self, most: i64, left: bool) -> list[bytes]:
        """Remove items from the block at one end, and return them in the list's order."""
        block = self.pop(left)
        count = min(most, block.count)
        start = i64(0) if left else block.count - count
        rest = block.edited(start, start + count, [])
        if rest is None:
            return block.items()
        self.push(rest, left)
        return block.collect(start, start + count, [])

    def edit(self, start: i64, stop: i64, items: list[bytes]) -> bool:
        """Put `items` in place of a range, if that changes only one block."""
        cell = self._cell(self._number_at(start))
        old = self._cells[cell]
        base = self._start(old)
        new = old.edited(start - base, stop - base, items) if stop <= base + old.count else None
        if new is None:
            return False
        if new.count == old.count:
            self._cells[cell], new.start = new, old.start
            self.size += new.size - old.size
        else:
            self._replace_blocks(base, base + old.count, [new])
        return True

    def splice(self, start: i64, stop: i64, items: list[bytes]) -> None:
        """Put `items` in place of the blocks between two edges."""
        count: i64 = len(items)
        pieces = (count + BLOCK_ITEMS - 1) // BLOCK_ITEMS
        blocks = [
            block_of(items[piece * count // pieces : (piece + 1) * count // pieces])
            for piece in range(pieces)
        ]
        self._replace_blocks(start, stop, blocks)

    def _replace_blocks(self, start: i64, stop: i64, blocks: list[ListBlock]) -> None:
        """Replace a range of blocks: pop from the nearer end through it, then push back the
        rest."""
        left = start < self.length - stop
        inner = self.length - stop if left else start
        popped: list[ListBlock] = []
        while self.length > inner + stop - start:
            popped.append(self.pop(left))
        while self.length > inner:
            self.pop(left)
        popped += blocks if left else blocks[::-1]
        while len(popped) > 0:
            self.push(popped.pop(), left)

    def _number_at(self, index: i64) -> i64:
        low: i64 = 0
        high = self._count - 1
        # This first guess is right unless the middle of the list was edited.
        number = min(index // BLOCK_ITEMS, high)
        while low < high:
            block = self._block(number)
            if index < self._start(block):
                high = number - 1
            elif index >= self._start(block) + block.count:
                low = number + 1
            else:
                break
            number = (low + high) >> 1
        return number

    def _start(self, block: ListBlock) -> i64:
        return block.start - self._origin

    def _cell(self, number: i64) -> i64:
        return (self._first + number) & (len(self._cells) - 1)

    def _block(self, number: i64) -> ListBlock:
        return self._cells[self._cell(number)]

    def _resize(self, size: i64) -> None:
        blocks = [self._block(number) for number in range(self._count)]
        self._cells, self._first = blocks + [_NO_BLOCK] * (size - self._count), 0
