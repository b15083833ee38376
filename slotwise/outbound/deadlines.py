"""Keeps keys and hash fields from expiring in the target while the source may still extend them.

Redis expires by its own clock, and gets each change late. So a deadline that is near is *held*:
moved far into the future, by a fixed amount. The source's removal arrives in its place. Deadlines
that come near later are found by a sweep over the target. A last sweep moves all back.

Invariant: nothing in the target has a deadline before `earliest` that is not held. So nothing has
expired there as long as the target's clock has not reached it.
"""

from collections.abc import Callable
from typing import Any, Final

NEVER: Final = 2**53

# About 1,115 years. A hash field's deadline can be at most twice this.
_SHIFT: Final = 2**45
_YEAR: Final = 365 * 86_400_000
# A deadline is near within this window. A sweep starts when half is left, and must end in time.
_SHORTEST_WINDOW_MS: Final = 10_000
_KEYS_PER_WINDOW_MS: Final = 20
_SWEEPS_PER_WINDOW: Final = 8
_SLOWEST_SWEEP_MS: Final = 600_000
_CENSUS_MS: Final = 1000

# Adds `shift` to the deadlines from `low` to `high`, in a page of a scan or in the given keys.
# Returns the next cursor, the earliest deadline above `high`, and how many it has moved.
_SWEEP: Final = b"""
local db, cursor, has_fields = ARGV[1], ARGV[2], ARGV[3] == '1'
local low, high, shift, earliest = tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6]), 2^53
local count = 0
redis.call('select', db)
local function moved(deadline)
  if deadline > high then earliest = math.min(earliest, deadline) end
  if deadline < low or deadline > high then return false end
  count = count + 1
  return string.format('%.0f', deadline + shift)
end
local function sweep_fields(key)
  local at = '0'
  repeat
    local page = redis.call('hscan', key, at, 'COUNT', 500)
    at = page[1]
    for i = 1, #page[2], 2 do
      local to = moved(redis.call('hpexpiretime', key, 'FIELDS', 1, page[2][i])[1])
      if to then redis.call('hpexpireat', key, to, 'FIELDS', 1, page[2][i]) end
    end
  until at == '0'
end
local keys = KEYS
if #keys == 0 then cursor, keys = unpack(redis.call('scan', cursor, 'COUNT', 1000)) end
for _, key in ipairs(keys) do
  if has_fields and redis.call('type', key).ok == 'hash' then sweep_fields(key) end
  local to = moved(redis.call('pexpiretime', key))
  if to then redis.call('pexpireat', key, to) end
end
return {cursor, earliest, count}
"""
_KEYS_AT_ONCE: Final = 1000

# By database: how many keys it has, and whether any keys, and any hash fields, have deadlines.
Census = dict[int, tuple[int, bool, bool]]


def true_deadline(deadline: int, now: int) -> int:
    """That of a key or field that may be held."""
    return deadline - _SHIFT if abs(deadline - _SHIFT - now) < _YEAR else deadline


class Deadlines:
    def __init__(
        self,
        now: Callable[[], int],
        ask: Callable[[list[bytes]], Any],
        census: Callable[[], Census],
    ) -> None:
        """`now` is the target's clock, in Unix milliseconds."""
        self.earliest = NEVER
        self._now = now
        self._ask = ask
        self._census = census
        self._window = _SHORTEST_WINDOW_MS
        self._near = 0
        # Of the running sweep: each database's cursor, the keys that may have slipped past it, and
        # the earliest deadline that it has left or that was written since it began.
        self._cursors: dict[int, bytes] = {}
        self._moved: dict[int, list[bytes]] = {}
        self._found = NEVER
        self._has_fields = False
        self._began_at = self._counted_at = self._last_sweep_ms = 0

    @property
    def is_sweeping(self) -> bool:
        return bool(self._cursors or self._moved)

    def is_intact(self) -> bool:
        return self._now() < self.earliest

    def reset(self, earliest: int) -> None:
        """For a new copy, or what a checkpoint says."""
        if self.is_sweeping and not self.is_intact():
            # Lest the next sweep be too slow as well.
            self._last_sweep_ms = min(self._window // 2, _SLOWEST_SWEEP_MS)
        self.earliest, self._cursors, self._moved = earliest, {}, {}
        self._take_census()

    def begin_batch(self) -> None:
        self._near = self._now() + self._window

    def adjusted(self, database: int, args: list[bytes]) -> list[bytes]:
        """For every command that is about to be sent. It may change `args`."""
        name = args[0].upper()
        if name == b"SET":
            if len(args) == 5 and args[3] == b"PXAT":
                args[4] = b"%d" % self._held(int(args[4]))
        elif name in (b"PEXPIREAT", b"HPEXPIREAT", b"RESTORE"):
            if args[2] != b"0" or name != b"RESTORE":
                args[2] = b"%d" % self._held(int(args[2]))
        elif self.is_sweeping:
            self._note_moves(database, name, args)
        return args

    def rescan(self, databases: list[int]) -> None:
        """Some keys are about to move between these."""
        if self.is_sweeping:
            self._cursors |= dict.fromkeys(databases, b"0")

    def sweep(self, milliseconds: int) -> None:
        """Work for about this long, if a sweep is due. Only between batches."""
        if not self.is_sweeping:
            if self._now() - self._counted_at > _CENSUS_MS:
                self._take_census()
            if self.earliest > self._now() + self._window // 2:
                return
            self._begin()
        ends_at = self._now() + milliseconds
        while self.is_sweeping and self._now() < ends_at:
            self._step(1, self._now() + self._window, _SHIFT)
        if not self.is_sweeping and self.is_intact():
            self.earliest, self._last_sweep_ms = self._found, self._now() - self._began_at

    def release(self) -> None:
        """Until a sweep finds nothing, as the target's own writers may rename a key past one."""
        count = 1
        while count:
            self._begin()
            count = 0
            while self.is_sweeping:
                middle = self._now() + _SHIFT
                count += self._step(middle - _YEAR, middle + _YEAR, -_SHIFT)

    def _held(self, deadline: int) -> int:
        if deadline <= self._near:
            return max(deadline, self._near - _YEAR // 2) + _SHIFT
        self.earliest, self._found = min(self.earliest, deadline), min(self._found, deadline)
        return deadline

    def _note_moves(self, database: int, name: bytes, args: list[bytes]) -> None:
        if name in (b"RENAME", b"RENAMENX", b"COPY"):
            places = [n + 1 for n in range(3, len(args)) if args[n].upper() == b"DB"]
            database = int(args[places[-1]]) if places else database
            self._moved.setdefault(database, []).append(args[2])
        elif name == b"MOVE":
            self._moved.setdefault(int(args[2]), []).append(args[1])
        elif name == b"SWAPDB":
            swapped = {int(args[1]): int(args[2]), int(args[2]): int(args[1])}
            self._cursors = {swapped.get(db, db): at for db, at in self._cursors.items()}
            self._moved = {swapped.get(db, db): keys for db, keys in self._moved.items()}

    def _take_census(self) -> Census:
        census, self._counted_at = self._census(), self._now()
        keys = sum(keys for keys, _, _ in census.values())
        needed = max(keys // _KEYS_PER_WINDOW_MS, _SWEEPS_PER_WINDOW * self._last_sweep_ms)
        self._window = _SHORTEST_WINDOW_MS + needed
        return census

    def _begin(self) -> None:
        census = self._take_census()
        self._cursors = {
            db: b"0" for db, (_, *has_deadlines) in census.items() if any(has_deadlines)
        }
        self._has_fields = any(has_fields for _, _, has_fields in census.values())
        self._moved, self._found, self._began_at = {}, NEVER, self._now()

    def _step(self, low: int, high: int, shift: int) -> int:
        """Returns how many deadlines it has moved."""
        database, keys = next(iter(self._moved or self._cursors)), []
        if self._moved:
            keys, rest = (
                self._moved[database][:_KEYS_AT_ONCE],
                self._moved[database][_KEYS_AT_ONCE:],
            )
            self._moved[database] = rest
            if not rest:
                del self._moved[database]
        values = [b"%d" % database, self._cursors.get(database, b"0")]
        values += [b"%d" % number for number in (self._has_fields, low, high, shift)]
        cursor, earliest, count = self._ask([b"EVAL", _SWEEP, b"%d" % len(keys), *keys, *values])
        self._found = min(self._found, earliest)
        if not keys:
            self._cursors[database] = cursor
            if cursor == b"0":
                del self._cursors[database]
        return int(count)
