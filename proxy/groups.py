"""Keeps the order of a stretch of a pipeline that hops between shards, without a round trip for
each hop: the whole stretch takes effect at one instant."""

from typing import Final

from librt.strings import BytesWriter, write_i16_be
from mypy_extensions import i16, i64

from cluster.slots import key_slot
from node.wire.responses import ResponseSplitter
from proxy.request import Peer, Request

MULTI: Final = [b"MULTI"]
EXEC: Final = [b"EXEC"]

# With fewer hops, a round trip for each costs less.
_FEWEST_HOPS: Final = 3
_MARK: Final = [b"PROXY", b"MARK"]


def hopping_stretch(owed: list[Request], start: i64, owners: list[Peer | None]) -> list[Request]:
    """The requests from `start` on that are worth running as one; often none."""
    end = start
    hops: i64 = 0
    previous = owners[owed[start].slot]
    while end < len(owed) and owed[end].is_groupable and owed[end].reply is None:
        owner = owners[owed[end].slot]
        if owner is None:
            break
        if owner is not previous:
            hops += 1
        previous = owner
        end += 1
    return owed[start:end] if hops >= _FEWEST_HOPS else []


def as_transaction(members: list[Request]) -> Request:
    first = members[0]
    group = Request(first.sender, first.route, EXEC, first.slot)
    group.is_private = True
    group.members = members
    group.preamble = [MULTI]
    for member in members:
        member.is_out = True
        group.writes = group.writes or member.writes
        group.preamble.append(member.args)
    return group


def share_out(group: Request, reply: bytes) -> bool:
    """Give each member its reply; or, if none has run, leave them to go singly and say False."""
    has_run = not reply.startswith((b"-EXECABORT", b"-CROSSSLOT"))
    splitter = ResponseSplitter()
    splitter.feed(reply[reply.find(b"\n") + 1 :])
    for member in group.members:
        member.is_out = member.is_groupable = False
        if has_run:
            member.reply = splitter.next() or reply
    return has_run


def are_plain_reads(members: list[Request]) -> bool:
    return all(member.is_plain_read for member in members)


class _Share:
    """One shard's part in a ReadGroup."""

    def __init__(self, first: Request) -> None:
        self.question = Request(first.sender, first.route, _MARK, first.slot)
        self.slots = BytesWriter()

    def cover(self, slot: i64) -> None:
        write_i16_be(self.slots, i16(slot))


class ReadGroup:
    """Reads on all shards at once, then asks each whether what was read has changed since. If
    nothing has, every answer was true between the two rounds. It takes no lock."""

    def __init__(self, members: list[Request]) -> None:
        self._members = members
        self._shares: dict[Peer | None, _Share] = {}
        self._is_checking = False

    def first_round(self, owners: list[Peer | None]) -> list[Request]:
        requests: list[Request] = []
        for member in self._members:
            share = self._shares.get(owners[member.slot])
            if share is None:
                share = self._shares[owners[member.slot]] = _Share(member)
                requests.append(share.question)
            share.cover(member.slot)
            requests.append(member)
        return requests

    def next_round(self) -> list[Request]:
        """Once all are back. With no request to send, the members have replies or are to go
        another way."""
        questions = [share.question for share in self._shares.values()]
        if self._is_checking:
            if any(question.reply != b":1\r\n" for question in questions):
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
            member.is_plain_read = False


class SplitMget(ReadGroup):
    """An MGET across shards, as one MGET on each. If that fails, a node coordinates it."""

    def __init__(self, whole: Request, owners: list[Peer | None]) -> None:
        self._whole = whole
        self._slots: list[int] = []
        self._part_of_key: list[Request] = []
        parts: dict[Peer | None, Request] = {}
        for key in whole.args[1:]:
            slot = key_slot(key)
            part = parts.get(owners[slot])
            if part is None:
                part = parts[owners[slot]] = Request(
                    whole.sender, whole.route, whole.args[:1], slot
                )
            part.args.append(key)
            self._slots.append(slot)
            self._part_of_key.append(part)
        self.is_possible = None not in parts
        super().__init__(list(parts.values()))

    def first_round(self, owners: list[Peer | None]) -> list[Request]:
        requests = super().first_round(owners)
        for slot in self._slots:
            self._shares[owners[slot]].cover(slot)
        return requests

    def next_round(self) -> list[Request]:
        requests = super().next_round()
        if len(requests) == 0:
            self._assemble()
        return requests

    def _assemble(self) -> None:
        values: dict[Request, ResponseSplitter] = {}
        for part in self._members:
            reply = part.reply
            if reply is None or not reply.startswith(b"*"):
                return
            values[part] = ResponseSplitter()
            values[part].feed(reply[reply.find(b"\n") + 1 :])
        pieces = [values[part].next() or b"" for part in self._part_of_key]
        self._whole.reply = b"*%d\r\n" % len(pieces) + b"".join(pieces)
