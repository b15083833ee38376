"""Notices when someone else removes keys, so that the cluster is not blamed for the loss."""

import re
from collections import Counter

from slotwise.chaos.record import Record
from slotwise.local.process import Process

QUESTION = "INFO stats commandstats"

_COUNTER = re.compile(rb"^(?:cmdstat_(flushall|flushdb|swapdb):calls=|evicted_keys:)(\d+)", re.M)


class InterferenceWatch:
    def __init__(self, record: Record) -> None:
        self._record = record
        # By process id, as a restart resets the counts.
        self._before: dict[int, Counter[bytes]] = {}

    def begin(self, node: Process, info: bytes) -> None:
        self._before[node.pid] = _counts(info)

    def see(self, node: Process, info: bytes) -> None:
        for command in _counts(info) - self._before.get(node.pid, Counter()):
            cause = f"a client ran {command.decode().upper()}" if command else "keys were evicted"
            self._record.interference = cause


def _counts(info: bytes) -> Counter[bytes]:
    return Counter({command: int(number) for command, number in _COUNTER.findall(info)})
