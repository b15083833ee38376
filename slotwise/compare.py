"""The command `slotwise compare`."""

import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from itertools import compress
from typing import NamedTuple

from slotwise.cluster.slots import key_slot
from slotwise.inbound.snapshots import ABSENT, FOOTER_SIZE, Dump, dumps
from slotwise.inbound.target import CHECKPOINT_KEY
from slotwise.node.rdb.format import quoted
from slotwise.node.rdb.payload import dump_value, restore_value
from slotwise.node.store import hyperloglog
from slotwise.node.store.collection import Collection
from slotwise.node.store.set import Set
from slotwise.node.store.stream import Stream
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import INT64_MAX
from slotwise.outbound import target as export
from slotwise.outbound.deadlines import true_deadline
from slotwise.primaries import Primaries, Server, TransferError
from slotwise.transfer import counted, progress_bar

_DIFFERENT, _FAILED = 1, 2
_SKETCH_HEADER = 16
_PAGE_KEYS = 500
_MOST_SUSPECTS = 100_000
_MOST_LISTED = 100
_PAUSE_SECONDS = 0.2
# A key that neither side has changed for this long is not in motion.
_SETTLED_SECONDS = 1.0


def compare(a: str, b: str, /, *, wait: float = 5.0) -> None:
    """Say whether two addresses hold the same keys, values and expiry times.

    Each may be Redis, Valkey or Slotwise, and any node of a cluster stands for the cluster. Keys
    that differ are read again, in case a change was on its way. The exit status is 0 if all are the
    same, 1 if not, and 2 after an error. A password comes from the URL, or else for A from
    SLOTWISE_SOURCE_PASSWORD and for B from SLOTWISE_PASSWORD.

    Parameters
    ----------
    a
        As host:port, or a redis:// or rediss:// URL.
    b
        Likewise.
    wait
        For how many seconds to read again the keys that keep changing.
    """
    try:
        with closing(Primaries(a, is_source=True)) as first, closing(Primaries(b)) as second:
            comparison = _Comparison(_Side(first), _Side(second), wait)
            comparison.run()
    except (TransferError, OSError) as error:
        print(f"slotwise compare: {error}", file=sys.stderr)
        raise SystemExit(_FAILED) from None
    if comparison.differences:
        print(f"Different: {counted(comparison.differences, 'key')}.")
        raise SystemExit(_DIFFERENT)
    print(f"The same: {counted(comparison.keys, 'key')}.")


class _Side:
    def __init__(self, primaries: Primaries) -> None:
        primaries.discover([b"CLUSTER", b"SLOTS"])
        self._owners = primaries.owners()
        self.counts = {
            server: server.key_counts() for server in map(primaries.server, primaries.layout)
        }

    def read(self, database: int, keys: list[bytes]) -> dict[bytes, Dump]:
        found = dict.fromkeys(keys, ABSENT)
        for server, share in self._shares(database, keys):
            found.update(zip(share, dumps(server, share), strict=True))
        return found

    def absent(self, database: int, keys: list[bytes]) -> list[bytes]:
        present: set[bytes] = set()
        for server, share in self._shares(database, keys):
            replies = server.pipeline([[b"EXISTS", key] for key in share])
            present.update(compress(share, [reply == b":1\r\n" for reply in replies]))
        return [key for key in keys if key not in present]

    def _shares(self, database: int, keys: list[bytes]) -> Iterator[tuple[Server, list[bytes]]]:
        shares: dict[Server, list[bytes]] = defaultdict(list)
        for key in keys:
            shares[self._owners[key_slot(key)]].append(key)
        for server, share in shares.items():
            # A server has no keys in a database that it lacks.
            if server.ask(b"SELECT", b"%d" % database) == b"OK" or database == 0:
                yield server, share


class _Suspect(NamedTuple):
    problem: str
    # Of both payloads, which may be large.
    fingerprint: int
    changed_at: float


class _Comparison:
    def __init__(self, first: _Side, second: _Side, wait: float) -> None:
        self.keys = self.differences = 0
        self._sides = first, second
        self._wait = wait
        self._suspects: dict[bytes, _Suspect] = {}

    def run(self) -> None:
        counts = [each for side in self._sides for each in side.counts.values()]
        with progress_bar() as progress:
            task = progress.add_task("Comparing", total=sum(sum(each.values()) for each in counts))
            for database in sorted({database for each in counts for database in each}):
                for side in self._sides:
                    for server in [each for each in side.counts if database in side.counts[each]]:
                        for page in server.scan(database):
                            self._take_page(database, page, side is self._sides[0])
                            progress.advance(task, len(page))
                self._settle(database)

    def _take_page(self, database: int, page: list[bytes], is_from_first: bool) -> None:
        keys = [key for key in page if key not in (CHECKPOINT_KEY, export.CHECKPOINT_KEY)]
        if is_from_first:
            self.keys += len(keys)
        else:
            # The first side's scan has covered the keys that it has.
            keys = self._sides[0].absent(database, keys)
        self._check(database, keys)
        if len(self._suspects) >= _MOST_SUSPECTS:
            self._settle(database)

    def _check(self, database: int, keys: list[bytes]) -> None:
        first, second = (side.read(database, keys) for side in self._sides)
        for key in keys:
            earlier = self._suspects.pop(key, None)
            if problem := _difference(first[key], second[key]):
                fingerprint = hash((problem, first[key].payload, second[key].payload))
                is_still = earlier is not None and earlier.fingerprint == fingerprint
                fresh = _Suspect(problem, fingerprint, time.monotonic())
                self._suspects[key] = earlier if earlier and is_still else fresh

    def _settle(self, database: int) -> None:
        """Reads the suspects again until each has been equal once, stood still, or had its time."""
        deadline = time.monotonic() + self._wait
        while self._suspects:
            time.sleep(_PAUSE_SECONDS)
            keys, began_at = list(self._suspects), time.monotonic()
            for start in range(0, len(keys), _PAGE_KEYS):
                self._check(database, keys[start : start + _PAGE_KEYS])
            for key, suspect in list(self._suspects.items()):
                is_still = began_at - suspect.changed_at > _SETTLED_SECONDS
                if is_still or began_at > deadline:
                    del self._suspects[key]
                    self._report(
                        database, key, suspect.problem + ", and is in motion" * (not is_still)
                    )

    def _report(self, database: int, key: bytes, problem: str) -> None:
        self.differences += 1
        if self.differences <= _MOST_LISTED:
            print(f"Key {quoted(key)} in database {database} {problem}.")


def _difference(first: Dump, second: Dump) -> str:
    if first.deadline != second.deadline:
        now = int(time.time() * 1000)
        first = first._replace(deadline=true_deadline(first.deadline, now))
        second = second._replace(deadline=true_deadline(second.deadline, now))
    if (first.payload or b"")[:-FOOTER_SIZE] != (second.payload or b"")[:-FOOTER_SIZE]:
        try:
            one, other = _live_content(first), _live_content(second)
        except CommandError as error:
            return f"cannot be compared: {error.message}"
        if one is None or other is None:
            return "" if one is other else f"is only in {'B' if one is None else 'A'}"
        if one != other:
            is_timing = _untimed(one) == _untimed(other)
            return (
                "has members with different expiry times" if is_timing else "has different values"
            )
    if abs(first.deadline - second.deadline) > first.uncertainty + second.uncertainty:
        return "has different expiry times"
    return ""


def _live_content(dump: Dump) -> object:
    """Equal for values that differ only in their encoding. What has expired counts as absent, as
    one side may have yet to remove it."""
    now = int(time.time() * 1000)
    if dump.payload is None or 0 < dump.deadline < now:
        return None
    value = restore_value(dump.payload, INT64_MAX)
    if isinstance(value, bytes):
        is_sketch = hyperloglog.is_sketch(value[:_SKETCH_HEADER], len(value))
        return ("sketch", _registers(value)) if is_sketch else value
    if isinstance(value, Collection):
        deadlines = {name: true_deadline(value.deadline(name), now) for name in value.names()}
        live = [name for name, deadline in deadlines.items() if not 0 < deadline <= now]
        payloads = live if isinstance(value, Set) else value.payloads(live)
        members = dict(zip(live, zip(payloads, map(deadlines.get, live), strict=True), strict=True))
        return (value.type_name(), members) if members else None
    if isinstance(value, Stream):
        entries = [
            (entry.milliseconds, entry.sequence, entry.fields)
            for block in value.blocks
            for entry in block.entries()
        ]
        # When consumers were last seen is left out, as Redis's own replicas differ in that.
        groups = {
            name: (group.last_id, [(each.id, each.owner) for each in group.pending.deliveries()])
            for name, group in value.groups.items()
        }
        return entries, value.last_id, groups
    return value.type_name(), dump_value(value, False)


def _untimed(content: object) -> object:
    if isinstance(content, tuple) and isinstance(members := content[1], dict):
        return content[0], {name: payload for name, (payload, _) in members.items()}
    return content


def _registers(sketch: bytes) -> bytes:
    try:
        return hyperloglog.as_dense(sketch)[_SKETCH_HEADER:]
    except CommandError:
        return sketch
