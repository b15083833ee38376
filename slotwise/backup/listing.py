"""Shows which moments a backup covers, and finds commands in it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from slotwise.backup.chains import Chain
from slotwise.backup.times import show
from slotwise.node.changes.types import IN_SLOTS, Change
from slotwise.node.rdb.format import quoted
from slotwise.node.storage.layout import Damage
from slotwise.node.store.glob import glob_matches
from slotwise.node.system.disk import Disk
from slotwise.transfer import counted, progress_bar

_SHOWN_ARGUMENTS = 6


class Span(NamedTuple):
    start: int
    end: int

    def __str__(self) -> str:
        if self.start == self.end:
            return f"only {show(self.start)}"
        return f"{show(self.start)} to {show(self.end)}"


def joined(spans: list[Span]) -> list[Span]:
    result: list[Span] = []
    for span in sorted(spans):
        if result and span.start <= result[-1].end:
            result[-1] = Span(result[-1].start, max(result[-1].end, span.end))
        else:
            result.append(span)
    return result


def examine(chains: list[Chain]) -> tuple[dict[Chain, Span], list[Damage]]:
    """Reads every file. Returns what can be restored, and what is damaged."""
    spans, problems = {}, []
    with progress_bar() as progress:
        for chain in progress.track(chains, description="Checking"):
            try:
                chain.check_snapshot()
            except Damage as error:
                problems.append(error)
                continue
            end, damage = chain.extent()
            spans[chain] = Span(chain.start, end)
            problems += [damage] if damage else []
    return spans, problems


def list_backup(disk: Disk, chains: list[Chain], pattern: bytes | None) -> bool:
    """False if a file is damaged."""
    spans, problems = examine(chains)
    previous = None
    for span in joined(list(spans.values())):
        if previous is not None:
            print(f"Gap: {Span(previous.end, span.start)}")
        print(f"Covered: {span}")
        for chain in spans:
            if span.start <= chain.start <= span.end:
                keys = counted(chain.info.keys, "key")
                print(f"  {chain.snapshot}: {keys} at {show(chain.start)}")
        previous = span
    for damage in problems:
        print(f"Damaged: {damage.explain(disk)}")
    if pattern is not None:
        count = 0
        for change in _changes(spans):
            for line in _matches(change, pattern):
                print(f"{show(change.time)} {line}")
                count += 1
        advice = " Give one's time to `slotwise restore --until` to get the data just before it."
        print(f"Found {counted(count, 'command')}.{advice if count else ''}")
    return not problems


def _changes(spans: dict[Chain, Span]) -> Iterator[Change]:
    """Where chains overlap, only the later one's."""
    for chain, own in spans.items():
        later = [s for c, s in spans.items() if c.number > chain.number and s.start < own.end]
        with suppress(Damage):
            for record in chain.records():
                for change in record.body().changes:
                    if not any(span.start < change.time <= span.end for span in later):
                        yield change


def _matches(change: Change, pattern: bytes) -> Iterator[str]:
    name_pattern, _, rest = pattern.partition(b" ")
    name_pattern, database = name_pattern.upper(), 0
    for effect in change.effects:
        if isinstance(effect, int):
            database = effect
            continue
        is_partial = effect[0] == IN_SLOTS
        name, *args = effect[2:] if is_partial else effect
        is_named = glob_matches(name_pattern, name.upper())
        if (is_named and (not rest or any(glob_matches(rest, arg) for arg in args))) or any(
            glob_matches(pattern, arg) for arg in args
        ):
            words = [quoted(name.upper())[1:-1], *map(quoted, args[:_SHOWN_ARGUMENTS])]
            words += ["..."] * (len(args) > _SHOWN_ARGUMENTS)
            words += [f"(in slots {quoted(effect[1])[1:-1]})"] if is_partial else []
            yield f"db {database} {' '.join(words)}"
