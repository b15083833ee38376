"""Estimates how large a snapshot would be, which tells how much of the files is dead.

Data that is added takes no more room than it took in memory, or in the log. Data that is removed is
taken to be like the rest.
"""


class LiveSize:
    def __init__(self) -> None:
        self.size = 0
        # The largest since the last snapshot began.
        self.peak = 0
        self._memory = 0
        self._logged = 0

    def restart(self, memory: int, logged: int, stored: int) -> None:
        """After a load from files of the size `stored`."""
        self.size, self.peak = min(memory, stored), stored
        self._memory, self._logged = memory, logged

    def update(self, memory: int, logged: int) -> None:
        """With the bytes that the data takes in memory, and the offset that it shows."""
        if memory >= self._memory:
            self.size += min(memory - self._memory, logged - self._logged)
        else:
            self.size = self.size * memory // self._memory
        self.peak = max(self.peak, self.size)
        self._memory, self._logged = memory, logged

    def correct(self, expected: int, actual: int) -> None:
        """A snapshot that began at the size `expected` is written."""
        if self.size >= expected:
            self.size += actual - expected
        else:
            self.size = self.size * actual // expected
        self.peak = max(self.size, actual)
