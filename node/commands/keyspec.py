"""Key specs: where a command's keys are among its arguments, and how it uses them."""

from collections.abc import Callable

from mypy_extensions import mypyc_attr

from slotwise.node.wire.numbers import parse_int


@mypyc_attr(allow_interpreted_subclasses=True)
class KeySpec:
    """`flags` are Redis's, as COMMAND INFO gives them: for example "RW access delete"."""

    def __init__(self, flags: str) -> None:
        self.flags = flags.split()

    def positions(self, args: list[bytes]) -> list[int]:
        """Indexes into `args`; none if the arguments are malformed."""
        raise NotImplementedError

    def usual_positions(self, most: int) -> list[int]:
        """Where its first few keys stand, if a request has that many."""
        return []

    def describe(self) -> tuple[dict[str, object], dict[str, object]]:
        """COMMAND INFO's begin_search and find_keys."""
        return _step("unknown", {}), _step("unknown", {})


@mypyc_attr(allow_interpreted_subclasses=True)
class Keys(KeySpec):
    """Every `step`th argument from `first` to `last`, which counts from the end if negative."""

    def __init__(self, flags: str, first: int = 1, last: int = 0, step: int = 1) -> None:
        super().__init__(flags)
        self.first = first
        self.last = last or first
        self.step = step

    def positions(self, args: list[bytes]) -> list[int]:
        stop = len(args) + self.last + 1 if self.last < 0 else min(self.last + 1, len(args))
        return _every(self.first, stop, self.step)

    def usual_positions(self, most: int) -> list[int]:
        stop = self.first + most * self.step if self.last < 0 else self.last + 1
        return _every(self.first, stop, self.step)

    def describe(self) -> tuple[dict[str, object], dict[str, object]]:
        last = self.last if self.last < 0 else self.last - self.first
        return (
            _step("index", {"index": self.first}),
            _step("range", {"lastkey": last, "keystep": self.step, "limit": 0}),
        )


class CountedKeys(KeySpec):
    """As many keys as the argument at `index` says, right after it."""

    def __init__(self, flags: str, index: int, step: int = 1) -> None:
        super().__init__(flags)
        self.index = index
        self.step = step

    def positions(self, args: list[bytes]) -> list[int]:
        count = parse_int(args[self.index]) if self.index < len(args) else None
        first = self.index + 1
        if count is None or first + count * self.step > len(args):
            return []
        return _every(first, first + count * self.step, self.step)

    def usual_positions(self, most: int) -> list[int]:
        return _every(self.index + 1, self.index + 1 + most * self.step, self.step)

    def describe(self) -> tuple[dict[str, object], dict[str, object]]:
        return (
            _step("index", {"index": self.index}),
            _step("keynum", {"keynumidx": 0, "firstkey": 1, "keystep": self.step}),
        )


class FoundKeys(KeySpec):
    """Keys that only parsing finds, such as those after SORT's STORE or XREAD's STREAMS."""

    def __init__(self, flags: str, find: Callable[[list[bytes]], list[int]]) -> None:
        super().__init__(flags)
        self._find = find

    def positions(self, args: list[bytes]) -> list[int]:
        return self._find(args)


def _every(start: int, stop: int, step: int) -> list[int]:
    positions: list[int] = []
    while start < stop:
        positions.append(start)
        start += step
    return positions


def _step(kind: str, spec: dict[str, object]) -> dict[str, object]:
    return {"type": kind, "spec": spec}
