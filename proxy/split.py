"""Splits a stretch of a pipeline among shards, and joins their replies."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from librt.strings import BytesWriter
from mypy_extensions import i64

from slotwise.node.commands.routing import Span
from slotwise.proxy.request import ONE_KEY, Operation, Request, Subrequest

if TYPE_CHECKING:
    from slotwise.proxy.pipeline import Pipeline
    from slotwise.proxy.stream import Upstream

_MINUS: Final = 0x2D
_DOLLAR: Final = 0x24
_CR: Final = 0x0D
_ZERO: Final = 0x30


def is_on_one_shard(operation: Operation, owners: list[Upstream | None]) -> bool:
    first = owners[operation.slots[0]]
    for slot in operation.slots:  # noqa: SIM110 (a generator is slow in compiled code)
        if owners[slot] is not first:
            return False
    return True


def is_splittable(operation: Operation) -> bool:
    """Whether each shard can do its keys' part alone."""
    span = operation.command.span
    if span is Span.SET_EACH:
        return len(operation.args) % 2 == 1
    return span is Span.GET_EACH or span is Span.COUNT


class Split:
    def __init__(
        self, pipeline: Pipeline, requests: list[Request], owners: list[Upstream | None]
    ) -> None:
        """Every command must be on one shard or splittable, and every slot must have an owner."""
        self.pipeline = pipeline
        self.requests = requests
        self.parts: dict[Upstream, Subrequest] = {}
        # Whether any of the parts' commands is only a piece of a request.
        self.has_pieces = False
        self._owners = owners
        # Which part has each reply, in the order that `answer` needs them. After the parts of an
        # MGET comes the part of each of its keys.
        self._order: list[Subrequest] = []
        # For each operation, among how many parts it is split.
        self._widths: list[int] = []
        self._next: i64 = 0
        self._next_width: i64 = 0
        self._has_error = False
        for request in requests:
            if request.form == ONE_KEY:
                self._add(self._part_of(request.slot), request.args)
            else:
                self.has_pieces = self.has_pieces or len(request.preamble) > 0
                for operation in request.operations:
                    self._add_operation(operation)

    def time_scripts(self, last: int) -> int:
        """Gives each request that has a script a microsecond after `last`, and returns the last."""
        for request in self.requests:
            if request.has_script:
                last += 1
                for operation in request.operations:
                    if operation.command.is_script():
                        part = self._part_of(operation.slots[0])
                        if len(part.microseconds) == 0:
                            part.microseconds = []
                        part.microseconds.append(last)
        return last

    def answer(self, may_be_refused: bool) -> i64:
        """Gives the first requests their replies, as far as the parts have them, and says how many.
        If a node's guards may have refused a piece, an error in one leaves its request out."""
        answered: i64 = 0
        for request in self.requests:
            self._has_error = False
            reply = self._take() if request.form == ONE_KEY else self._join_request(request)
            is_whole = request.form == ONE_KEY or not (may_be_refused and self._has_error)
            if reply is None or not is_whole:
                break
            request.reply = reply
            answered += 1
            if request.form != ONE_KEY and self._spans_shards(request):
                self._note_cross_shard(request)
        return answered

    def _spans_shards(self, request: Request) -> bool:
        first = self._owners[request.slot]
        for operation in request.operations:
            for slot in operation.slots:
                if self._owners[slot] is not first:
                    return True
        return False

    def _note_cross_shard(self, request: Request) -> None:
        dispatcher = self.pipeline.session.engine.dispatcher
        keys: list[bytes] = []
        if dispatcher.is_observed():
            for operation in request.operations:
                keys += operation.command.keys(operation.args)
        dispatcher.note_cross_shard(keys)

    def _part_of(self, slot: i64) -> Subrequest:
        stream = self._owners[slot]
        assert stream is not None
        part = self.parts.get(stream)
        if part is None:
            part = self.parts[stream] = Subrequest(self.pipeline, stream)
        return part

    def _add(self, part: Subrequest, args: list[bytes]) -> None:
        part.commands.append(args)
        self._order.append(part)

    def _add_operation(self, operation: Operation) -> None:
        args = operation.args
        if is_on_one_shard(operation, self._owners):
            self._add(self._part_of(operation.slots[0]), args)
            self._widths.append(1)
            return
        self.has_pieces = True
        has_values, first = operation.command.span is Span.SET_EACH, len(self._order)
        by_key: list[Subrequest] = []
        position: i64 = 1
        for slot in operation.slots:
            part = self._part_of(slot)
            if part.position == 0:
                part.position = 1
                self._add(part, [args[0]])
            piece = part.commands[-1]
            piece.append(args[position])
            if has_values:
                position += 1
                piece.append(args[position])
            position += 1
            by_key.append(part)
        for index in range(first, len(self._order)):
            self._order[index].position = 0
        self._widths.append(len(self._order) - first)
        if operation.command.span is Span.GET_EACH:
            self._order += by_key

    def _take(self) -> bytes | None:
        part = self._order[self._next]
        self._next += 1
        if part.taken == len(part.replies):
            return None
        reply = part.replies[part.taken]
        part.taken += 1
        part.position = 0
        self._has_error = self._has_error or reply[0] == _MINUS
        return reply

    def _join_request(self, request: Request) -> bytes | None:
        if len(request.preamble) == 0:
            return self._join(request.operations[0])
        replies = [b"*%d\r\n" % len(request.operations)]
        for operation in request.operations:
            reply = self._join(operation)
            if reply is None:
                return None
            replies.append(reply)
        return b"".join(replies)

    def _join(self, operation: Operation) -> bytes | None:
        width: i64 = self._widths[self._next_width]
        self._next_width += 1
        if width == 1:
            return self._take()
        span, total = operation.command.span, 0
        reply = error = None
        for _ in range(width):
            reply = self._take()
            if reply is None:
                return None
            if reply[0] == _MINUS:
                error = reply
            elif span is Span.COUNT:
                total += int(reply[1:])
        if span is Span.GET_EACH:
            self._next += len(operation.slots)
        if error is not None or span is Span.SET_EACH:
            return error or reply
        return b":%d\r\n" % total if span is Span.COUNT else self._values(len(operation.slots))

    def _values(self, count: i64) -> bytes:
        joined = BytesWriter()
        joined.write(b"*%d\r\n" % count)
        for index in range(self._next - count, self._next):
            part = self._order[index]
            array = part.replies[part.taken - 1]
            start = part.position or _end_of_item(array, 0)
            part.position = _end_of_item(array, start)
            joined.write(array[start : part.position])
        return joined.getvalue()


def _end_of_item(array: bytes, start: i64) -> i64:
    """Of a string, a null or the array's header."""
    position = start + 1
    length: i64 = 0
    while array[position] != _CR:
        length = length * 10 + array[position] - _ZERO
        position += 1
    is_string = array[start] == _DOLLAR and array[start + 1] != _MINUS
    return position + 2 + (length + 2 if is_string else 0)
