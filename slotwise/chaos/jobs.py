"""Requests through the proxy whose replies cannot be given twice: a counter and a job queue.

A pipeline counts a job on one shard and queues it on another. Workers take jobs with BLPOP.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import count

import trio

from slotwise.chaos.connection import ClientConnection, NoAnswer, NotSent, Request
from slotwise.chaos.record import NO_ANSWER, NOT_SENT, Failure, Record
from slotwise.node.wire.errors import CommandError

_PAUSE_SECONDS = 0.02
_BLOCK_SECONDS = b"0.2"


class Jobs:
    def __init__(self, record: Record, queue: bytes, counter: bytes) -> None:
        self.queue = queue
        self.counter = counter
        # What the answered requests returned or queued.
        self.counts: list[int] = []
        self.queued: list[bytes] = []
        self.delivered: list[bytes] = []
        # By command, the requests that may or may not have taken effect.
        self.in_doubt = Counter[bytes]()
        self._record = record
        self._numbers = count(1)

    async def produce(self, connection: ClientConnection, is_stopped: Callable[[], bool]) -> None:
        with closing(connection):
            while not is_stopped():
                job = b"%d" % next(self._numbers)
                requests = [b"INCR", self.counter], [b"RPUSH", self.queue, job]
                total, length = await self._ask(connection, *requests)
                if isinstance(total, int):
                    self.counts.append(total)
                if isinstance(length, int):
                    self.queued.append(job)
                await trio.sleep(_PAUSE_SECONDS)

    async def work(self, connection: ClientConnection, is_stopped: Callable[[], bool]) -> None:
        with closing(connection):
            while not is_stopped():
                match await self._ask(connection, [b"BLPOP", self.queue, _BLOCK_SECONDS]):
                    case [[_, bytes(job)]]:
                        self.delivered.append(job)
                    case _:
                        await trio.sleep(_PAUSE_SECONDS)

    def audit(self, total: int, left: Sequence[bytes]) -> Iterator[tuple[str, str]]:
        """`total` and `left` are the counter and the queue, once every request has ended."""
        for number, times in Counter(self.counts).items():
            if times > 1:
                yield "miscounted", f"{times} INCRs were answered with {number}"
        if not 0 <= total - len(self.counts) <= self.in_doubt[b"INCR"]:
            asked = f"{len(self.counts)} answered INCRs and {self.in_doubt[b'INCR']} in doubt"
            yield "miscounted", f"the counter is {total} after {asked}"
        seen = Counter([*self.delivered, *left])
        for job, times in seen.items():
            if times > 1:
                yield "redelivered", f"job {job.decode()} was delivered or queued {times} times"
        missing = [job for job in self.queued if job not in seen]
        if len(missing) > (pops := self.in_doubt[b"BLPOP"]):
            yield "undelivered", f"{len(missing)} jobs reached no worker, with {pops} pops in doubt"

    async def _ask(self, connection: ClientConnection, *requests: Request) -> Sequence[object]:
        start = self._record.now()
        try:
            replies = await connection.ask(*requests)
        except (NotSent, NoAnswer) as error:
            message = NOT_SENT if isinstance(error, NotSent) else NO_ANSWER
            replies = [CommandError(message) for _ in requests]
        for request, reply in zip(requests, replies, strict=True):
            if isinstance(reply, CommandError):
                failure = Failure(start, self._record.now(), reply.message, "proxy", False)
                self._record.failures.append(failure)
                self.in_doubt[request[0]] += not failure.is_refusal
        return replies
