"""Keeps the order of a stretch of a pipeline that hops between shards, without a round trip for
each hop: the whole stretch takes effect at one instant.

A stretch that writes becomes one MULTI. One that only reads becomes a ReadGroup:

    state       sent to each shard               next
    reading     PROXY MARK, and then its reads   validating
    validating  PROXY UNCHANGED, with the mark   done if no slot has changed; otherwise given up

Invariants:
- Validation starts only once every read is answered, so unchanged values all held at that instant.
- A group that is given up or refused has had no effect. Its members are sent again another way.
"""

from typing import Final

from librt.strings import BytesWriter, write_i16_be
from mypy_extensions import i16, i64

from slotwise.cluster.slots import key_slot
from slotwise.node.wire.responses import ResponseSplitter
from slotwise.proxy.request import NodeRun, Request

MULTI: Final = [b"MULTI"]
EXEC: Final = [b"EXEC"]

# With fewer hops, a round trip for each costs less.
_FEWEST_HOPS: Final = 3
# A transaction costs about as much as carrying this many commands in one.
_COMMANDS_PER_TRANSACTION: Final = 8
_MARK: Final = [b"PROXY", b"MARK"]


def hopping_stretch(
    pending: list[Request], start: i64, owners: list[NodeRun | None]
) -> list[Request]:
    """The requests from `start` on that are worth running as one; often none."""
    end = start
    hops: i64 = 0
    previous = owners[pending[start].slot]
    while end < len(pending) and pending[end].is_groupable and pending[end].reply is None:
        owner = owners[pending[end].slot]
        if owner is None:
            break
        if owner is not previous or pending[end].is_scattered:
            hops += 1
        previous = owner
        end += 1
    return pending[start:end] if hops >= _FEWEST_HOPS else []


def as_transaction(members: list[Request]) -> Request:
    first = members[0]
    group = Request(first.sender, first.route, EXEC, first.slot)
    group.is_private = True
    group.members = members
    group.preamble = [MULTI]
    for member in members:
        member.is_in_flight = True
        group.writes = group.writes or member.writes
        group.preamble.append(member.args)
    return group


def distribute_replies(group: Request, reply: bytes) -> bool:
    """Give each member its reply. Returns False if none ran, and they are to be sent singly."""
    has_run = not reply.startswith((b"-EXECABORT", b"-CROSSSLOT"))
    splitter = ResponseSplitter()
    splitter.feed(reply[reply.find(b"\n") + 1 :])
    for member in group.members:
        member.is_in_flight = member.is_groupable = False
        if has_run:
            member.reply = splitter.next() or reply
    return has_run


def are_plain_reads(members: list[Request]) -> bool:
    return all(member.is_plain_read or member.is_splittable for member in members)


def are_costly_singly(members: list[Request]) -> bool:
    """Whether so many would be transactions of their own that one for them all costs less."""
    scattered: i64 = 0
    for member in members:
        if member.is_scattered:
            scattered += 1
    return scattered > 1 and scattered * _COMMANDS_PER_TRANSACTION >= len(members)


class _ShardReads:
    """One shard's part in a ReadGroup."""

    def __init__(self, first: Request) -> None:
        self.question = Request(first.sender, first.route, _MARK, first.slot)
        self.slots = BytesWriter()

    def cover(self, slot: i64) -> None:
        write_i16_be(self.slots, i16(slot))


class _SplitMget:
    """An MGET as one MGET on each of its shards."""

    def __init__(self, whole: Request, owners: list[NodeRun | None]) -> None:
        self.whole = whole
        self.slots: list[int] = []
        self._part_of_key: list[Request] = []
        parts: dict[NodeRun | None, Request] = {}
        for key in whole.args[1:]:
            slot = key_slot(key)
            part = parts.get(owners[slot])
            if part is None:
                part = parts[owners[slot]] = Request(
                    whole.sender, whole.route, whole.args[:1], slot
                )
            part.args.append(key)
            self.slots.append(slot)
            self._part_of_key.append(part)
        self.parts = list(parts.values())

    def assemble(self) -> bool:
        """Gives the whole its reply, unless a part was refused."""
        values: dict[Request, ResponseSplitter] = {}
        for part in self.parts:
            reply = part.reply
            if reply is None or not reply.startswith(b"*"):
                return False
            values[part] = ResponseSplitter()
            values[part].feed(reply[reply.find(b"\n") + 1 :])
        pieces = [values[part].next() or b"" for part in self._part_of_key]
        self.whole.reply = b"*%d\r\n" % len(pieces) + b"".join(pieces)
        return True


class ReadGroup:
    """An optimistic read of several shards, which takes no lock."""

    def __init__(self, members: list[Request], owners: list[NodeRun | None]) -> None:
        self.first_round: list[Request] = []
        self._members = members
        self._owners = owners
        self._splits: list[_SplitMget] = []
        self._shares: dict[NodeRun | None, _ShardReads] = {}
        self._is_checking = False
        for member in members:
            if member.is_splittable:
                self._add_split(_SplitMget(member, owners))
            else:
                self._add(member)

    def is_possible(self) -> bool:
        """Whether every slot has a primary."""
        return None not in self._shares

    def next_round(self) -> list[Request]:
        """Call it once the previous round is answered. An empty round means that the group is
        done or given up."""
        questions = [share.question for share in self._shares.values()]
        if self._is_checking:
            has_changed = any(question.reply != b":1\r\n" for question in questions)
            if has_changed or not all(split.assemble() for split in self._splits):
                self.give_up()
            return []
        self._is_checking = True
        for share in self._shares.values():
            question = share.question
            mark = (question.reply or b"")[1:-2]
            question.args = [b"PROXY", b"UNCHANGED", mark, share.slots.getvalue()]
            question.reply = None
        return questions

    def give_up(self) -> None:
        for member in self._members:
            member.reply = None
            member.is_plain_read = member.is_splittable = False

    def _add(self, request: Request) -> None:
        owner = self._owners[request.slot]
        share = self._shares.get(owner)
        if share is None:
            share = self._shares[owner] = _ShardReads(request)
            self.first_round.append(share.question)
        share.cover(request.slot)
        self.first_round.append(request)

    def _add_split(self, split: _SplitMget) -> None:
        self._splits.append(split)
        for part in split.parts:
            self._add(part)
        for slot in split.slots:
            self._shares[self._owners[slot]].cover(slot)
