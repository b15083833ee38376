"""LRU, LRM and LFU: the 31-bit stamp that says how recently, or how often, a key was used."""

from typing import Final

from librt.random import Random
from mypy_extensions import i32, i64

_TICK_MS: Final = 100
_TICK_MASK: Final = 0x7FFFFFFF
_MINUTE_MS: Final = 60_000
_MINUTE_MASK: Final = 0x7FFFFF
_FIRST_FREQUENCY: Final = 5
_TOP_FREQUENCY: Final = 255


class KeyUsage:
    """By recency, a stamp is the time in ticks. By frequency, it is the time in minutes above
    an 8-bit logarithmic counter."""

    def __init__(self, random: Random) -> None:
        self.by_frequency = False
        # Whether only a change counts as a use.
        self.by_modification = False
        self.log_factor: i64 = 10
        self.decay_minutes: i64 = 1
        self._random = random

    def first(self, now: i64) -> i32:
        if self.by_frequency:
            return self.with_frequency(_FIRST_FREQUENCY, now)
        return self.with_idle_time(0, now)

    def touched(self, stamp: i32, now: i64) -> i32:
        if not self.by_frequency:
            return stamp if self.by_modification else self.with_idle_time(0, now)
        frequency = self.frequency(stamp, now)
        odds = max(0, frequency - _FIRST_FREQUENCY) * self.log_factor + 1
        if frequency < _TOP_FREQUENCY and self._random.randrange(odds) == 0:
            frequency += 1
        return self.with_frequency(frequency, now)

    def idle_ms(self, stamp: i32, now: i64) -> i64:
        return ((now // _TICK_MS - i64(stamp)) & _TICK_MASK) * _TICK_MS

    def frequency(self, stamp: i32, now: i64) -> i64:
        idle_minutes = (now // _MINUTE_MS - (i64(stamp) >> 8)) & _MINUTE_MASK
        decay = idle_minutes // self.decay_minutes if self.decay_minutes else 0
        return max(0, (i64(stamp) & _TOP_FREQUENCY) - decay)

    def with_idle_time(self, idle_ms: i64, now: i64) -> i32:
        return i32(((now - idle_ms) // _TICK_MS) & _TICK_MASK)

    def with_frequency(self, frequency: i64, now: i64) -> i32:
        return i32((((now // _MINUTE_MS) & _MINUTE_MASK) << 8) | frequency)
