"""Keys and small values, packed into pages.

As Python objects, a key and its value would each have a header and a pointer, and freeing some
would leave holes that only objects of the same size can fill. So a key and its value are one
record in a page, which is an array of words. Page n holds the records of the 128 positions from
128 n on. No step copies more than a page, however many keys there are.

A record that grows moves to the end of its page. A page is rebuilt without gaps when it is full,
and when a third of it is unused. What is too long for a record, and a collection in use, is an
object in a list beside the pages.

Each position has an entry, which from its highest bits to its lowest holds:

    stamp (31) | form (2) | length of the key (7) | length of the value (9) | offset in page (14)
"""

from typing import Final

from librt.strings import BytesWriter
from librt.vecs import append, extend, pop, vec
from mypy_extensions import i32, i64, mypyc_attr

from slotwise.node.store.accounting import bytes_size
from slotwise.node.store.key_index import KeyIndex
from slotwise.node.store.packed_values import pack_value, unpack_value
from slotwise.node.store.packing import LONGEST_IN_RECORD
from slotwise.node.store.references import has_other_references
from slotwise.node.store.value import Stored, Value, size_of
from slotwise.node.wire import words
from slotwise.node.wire.reply import Reply

# The forms of a value: a string in the record, a collection in the record, or an object.
STRING: Final = 0
PACKED: Final = 1
OBJECT: Final = 2

_STAMP_SHIFT: Final = 32
_FORM_SHIFT: Final = 30
_KEY_SHIFT: Final = 23
_VALUE_SHIFT: Final = 14
_BELOW_STAMP: Final = (1 << _STAMP_SHIFT) - 1
_OFFSET_BITS: Final = (1 << _VALUE_SHIFT) - 1
# This length stands for any key that is at least as long. Such a key is not in its record.
_LONG_KEY: Final = 127
_KEY_BITS: Final = _LONG_KEY << _KEY_SHIFT

_PAGE_SHIFT: Final = 7
# A page starts with two words: where its last record ends, and how many words its records have.
_END: Final = 0
_LIVE: Final = 1
_HEADER: Final = 2

# A key's share of the index and the arrays, and a word's size with its share of a page's gaps.
_KEY_OVERHEAD: Final = 32
_WORD_COST: Final = 9


@mypyc_attr(acyclic=True)
class Records(KeyIndex):
    def __init__(self, scratch: BytesWriter) -> None:
        """`scratch` may be shared within a thread."""
        super().__init__()
        self._entries = vec[i64]()
        self._pages = vec[vec[i64]]()
        # By position. Each list ends anywhere after its last item that is in use.
        self._objects: list[Stored | None] = []
        self._long_keys: list[Stored | None] = []
        self._scratch = scratch

    def key(self, position: i64) -> bytes:
        entry = self._entries[position]
        if entry & _KEY_BITS != _KEY_BITS:
            return self._read(position, entry & _OFFSET_BITS, _key_length(entry))
        key = self._long_keys[position]
        assert isinstance(key, bytes)
        return key

    def all_keys(self) -> list[bytes]:
        return self.keys_between(0, self.count)

    def keys_between(self, start: i64, stop: i64) -> list[bytes]:
        return [self.key(position) for position in range(start, stop)]

    def form(self, position: i64) -> i64:
        return _form(self._entries[position])

    def value(self, position: i64) -> Stored:
        """For a packed collection this is a copy."""
        entry = self._entries[position]
        if _form(entry) == OBJECT:
            value = self._objects[position]
            assert value is not None
            return value
        data = self._read(position, _value_offset(entry), _value_length(entry))
        return data if _form(entry) == STRING else unpack_value(data)

    def held(self, position: i64) -> Value | None:
        """The value, if it is kept as a `Value`. Only such a one can have expiring members."""
        if position >= len(self._objects):
            return None
        value = self._objects[position]
        return None if value is None or isinstance(value, bytes) else value

    def reply_with(self, position: i64, reply: Reply) -> bool:
        """Copy a string from its record into a reply. False if the value has another form."""
        entry = self._entries[position]
        if _form(entry) != STRING:
            return False
        page = self._pages[position >> _PAGE_SHIFT]
        reply.bulk_from_words(page, _value_offset(entry), _value_length(entry))
        return True

    def stamp(self, position: i64) -> i32:
        """For LRU or LFU; see KeyUsage."""
        return i32(self._entries[position] >> _STAMP_SHIFT)

    def set_stamp(self, position: i64, stamp: i32) -> None:
        below = self._entries[position] & _BELOW_STAMP
        self._entries[position] = i64(stamp) << _STAMP_SHIFT | below

    def memory(self, position: i64) -> i64:
        """What the key and its value count for."""
        entry = self._entries[position]
        size = _KEY_OVERHEAD + _WORD_COST * _record_words(entry)
        if entry & _KEY_BITS == _KEY_BITS:
            size += bytes_size(self.key(position))
        return size + size_of(self.value(position)) if _form(entry) == OBJECT else size

    def prefetch_entry(self, position: i64) -> i64:
        """This and `prefetch_record` follow `prefetch_index`."""
        return self._entries[position] ^ self._pages[position >> _PAGE_SHIFT][_END]

    def prefetch_record(self, position: i64) -> i64:
        entry, page = self._entries[position], self._pages[position >> _PAGE_SHIFT]
        start, count = entry & _OFFSET_BITS, _record_words(entry)
        return page[start] ^ page[start + count - 1] if count > 0 else i64(0)

    def add(self, key: bytes, value: Stored, stamp: i32) -> i64:
        position = self._add_key(key)
        if position >> _PAGE_SHIFT == len(self._pages):
            self._add_page()
        self._entries = append(self._entries, 0)
        length = min(i64(len(key)), i64(_LONG_KEY))
        entry = i64(stamp) << _STAMP_SHIFT | length << _KEY_SHIFT | _value_bits(value)
        entry = self._place(position, entry)
        if length == _LONG_KEY:
            _set_item(self._long_keys, position, key)
        else:
            words.store(self._pages[position >> _PAGE_SHIFT], entry & _OFFSET_BITS, key)
        self._store(position, entry, value)
        return position

    def replace_in_place(self, position: i64, value: bytes) -> bool:
        """The quick way to replace a string by one that takes the same memory, if it is so."""
        entry, length = self._entries[position], i64(len(value))
        fits = words.word_count(length) == words.word_count(_value_length(entry))
        if not fits or _form(entry) != STRING or length > LONGEST_IN_RECORD:
            return False
        self._entries[position] = entry + ((length - _value_length(entry)) << _VALUE_SHIFT)
        words.store(self._pages[position >> _PAGE_SHIFT], _value_offset(entry), value)
        return True

    def replace(self, position: i64, value: Stored) -> None:
        self._replace(position, _value_bits(value), value)

    def is_shared(self, position: i64) -> bool:
        """Whether a command, an undo step or anything else refers to what `held` gives. It could
        then change that object later, so a record must not take the object's place."""
        return has_other_references(self._objects, position)

    def pack(self, position: i64) -> None:
        """Move a `Value` that is not shared into its record, if it is small enough."""
        value = self.held(position)
        data = None if value is None else pack_value(value)
        if data is not None:
            self._replace(position, PACKED << _FORM_SHIFT | i64(len(data)) << _VALUE_SHIFT, data)

    def remove(self, position: i64) -> None:
        last = self.count - 1
        if position < last:
            self._copy_record(position, self._entries[last], self._pages[last >> _PAGE_SHIFT])
        self._place(last, 0)
        self._entries = pop(self._entries)[0]
        _move_last_item(self._objects, position, last)
        _move_last_item(self._long_keys, position, last)
        self._remove_key(position)
        if last >> _PAGE_SHIFT << _PAGE_SHIFT == last:
            self._pages = pop(self._pages)[0]
        else:
            self._tidy(last >> _PAGE_SHIFT)
        if position < last:
            self._tidy(position >> _PAGE_SHIFT)

    def move_last_to(self, position: i64) -> None:
        """Swap the last key with an earlier one, which undoes the reordering by `remove`."""
        last = self.count - 1
        entry = self._entries[position]
        start = entry & _OFFSET_BITS
        record = self._pages[position >> _PAGE_SHIFT][start : start + _record_words(entry)]
        self._copy_record(position, self._entries[last], self._pages[last >> _PAGE_SHIFT])
        self._copy_record(last, entry - start, record)
        _swap_items(self._objects, position, last)
        _swap_items(self._long_keys, position, last)
        self._swap_keys(position, last)

    def free_last(self) -> Value | None:
        """Drop the last key, and give what `held` would. Nothing but this may be called after."""
        self.count -= 1
        last = self.count
        value = self.held(last)
        _move_last_item(self._objects, last, last)
        _move_last_item(self._long_keys, last, last)
        if last >> _PAGE_SHIFT << _PAGE_SHIFT == last:
            self._pages = pop(self._pages)[0]
        return value

    def _holds(self, position: i64, key: bytes) -> bool:
        entry = self._entries[position]
        if entry & _KEY_BITS == _KEY_BITS:
            return self.key(position) == key
        return _key_length(entry) == len(key) and words.matches(
            self._pages[position >> _PAGE_SHIFT], entry & _OFFSET_BITS, key
        )

    def _set_room(self, room: i64) -> None:
        super()._set_room(room)
        self._entries = extend(vec[i64](capacity=room), self._entries)

    def _read(self, position: i64, start: i64, length: i64) -> bytes:
        scratch = self._scratch
        scratch.truncate(0)
        words.write_to(scratch, self._pages[position >> _PAGE_SHIFT], start, length)
        return scratch.getvalue()

    def _replace(self, position: i64, value_bits: i64, value: Stored) -> None:
        number = position >> _PAGE_SHIFT
        old, source = self._entries[position], self._pages[number]
        entry = self._place(position, old & (~_BELOW_STAMP | _KEY_BITS) | value_bits)
        target = self._pages[number]
        words.copy(source, old & _OFFSET_BITS, target, entry & _OFFSET_BITS, _key_words(entry))
        if _form(old) == OBJECT:
            self._objects[position] = None
        self._store(position, entry, value)
        self._tidy(number)

    def _store(self, position: i64, entry: i64, value: Stored) -> None:
        if isinstance(value, bytes) and _form(entry) != OBJECT:
            words.store(self._pages[position >> _PAGE_SHIFT], _value_offset(entry), value)
        else:
            _set_item(self._objects, position, value)

    def _copy_record(self, position: i64, entry: i64, source: vec[i64]) -> None:
        to = self._place(position, entry & ~_OFFSET_BITS) & _OFFSET_BITS
        target = self._pages[position >> _PAGE_SHIFT]
        words.copy(source, entry & _OFFSET_BITS, target, to, _record_words(entry))

    def _place(self, position: i64, entry: i64) -> i64:
        """Give a position a new entry, and return that with the offset of room for its record.
        The old record can still be read in the array that was its page before."""
        number = position >> _PAGE_SHIFT
        page, old = self._pages[number], self._entries[position]
        start, had, needed = old & _OFFSET_BITS, _record_words(old), _record_words(entry)
        page[_LIVE] += needed - had
        is_last = had > 0 and start + had == page[_END]
        if is_last or needed > had:
            if not is_last:
                start = page[_END]
            if start + needed > len(page):
                self._entries[position] = 0
                page = self._make_room(number, start, needed)
                start = page[_END]
            page[_END] = start + needed
        self._entries[position] = entry | start
        return entry | start

    def _add_page(self) -> None:
        if len(self._pages) > 0:
            number: i64 = len(self._pages) - 1
            self._rebuild(number, self._pages[number][_LIVE])
        self._pages = append(self._pages, vec[i64]([_HEADER, 0]))

    def _make_room(self, number: i64, end: i64, needed: i64) -> vec[i64]:
        """For a record that is counted as live already, after those that end at `end`."""
        page = self._pages[number]
        live, size = page[_LIVE], end + needed
        if size - _HEADER - live > live >> 3:
            # Its records keep changing size, so more room makes this rarer.
            return self._rebuild(number, live + (live >> 2))
        size += size >> 3
        grown = extend(vec[i64](capacity=size), page)
        while len(grown) < size:
            grown = append(grown, 0)
        grown[_END] = end
        self._pages[number] = grown
        return grown

    def _tidy(self, number: i64) -> None:
        live = self._pages[number][_LIVE]
        if 2 * len(self._pages[number]) > 3 * live + 32:
            self._rebuild(number, live + (live >> 3))

    def _rebuild(self, number: i64, room: i64) -> vec[i64]:
        old, entries = self._pages[number], self._entries
        page = vec[i64]([0] * (_HEADER + room))
        end: i64 = _HEADER
        stop = min((number + 1) << _PAGE_SHIFT, i64(len(entries)))
        for position in range(number << _PAGE_SHIFT, stop):
            entry = entries[position]
            count = _record_words(entry)
            words.copy(old, entry & _OFFSET_BITS, page, end, count)
            entries[position] = entry & ~_OFFSET_BITS | end
            end += count
        page[_END], page[_LIVE] = end, old[_LIVE]
        self._pages[number] = page
        return page


def _form(entry: i64) -> i64:
    return entry >> _FORM_SHIFT & 3


def _key_length(entry: i64) -> i64:
    return entry >> _KEY_SHIFT & _LONG_KEY


def _key_words(entry: i64) -> i64:
    return i64(0) if entry & _KEY_BITS == _KEY_BITS else words.word_count(_key_length(entry))


def _value_length(entry: i64) -> i64:
    return entry >> _VALUE_SHIFT & LONGEST_IN_RECORD


def _value_offset(entry: i64) -> i64:
    return (entry & _OFFSET_BITS) + _key_words(entry)


def _record_words(entry: i64) -> i64:
    return _key_words(entry) + words.word_count(_value_length(entry))


def _value_bits(value: Stored) -> i64:
    if isinstance(value, bytes) and len(value) <= LONGEST_IN_RECORD:
        return STRING << _FORM_SHIFT | i64(len(value)) << _VALUE_SHIFT
    return OBJECT << _FORM_SHIFT


def _set_item(items: list[Stored | None], position: i64, item: Stored | None) -> None:
    while item is not None and position >= len(items):
        items.append(None)
    if position < len(items):
        items[position] = item


def _move_last_item(items: list[Stored | None], position: i64, last: i64) -> None:
    item = items.pop() if len(items) > last else None
    if position < len(items):
        items[position] = item


def _swap_items(items: list[Stored | None], earlier: i64, later: i64) -> None:
    if earlier < len(items):
        item = items[earlier]
        items[earlier] = items[later] if later < len(items) else None
        _set_item(items, later, item)
