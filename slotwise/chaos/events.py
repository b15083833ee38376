"""An experiment as lines of text, in order of time."""

from collections.abc import Iterator

from slotwise.chaos import summary
from slotwise.chaos.result import Measures
from slotwise.local.fault_log import STOPPED, Fault

# When, from whom, and what.
Event = tuple[float, str, str]


def events(measures: Measures) -> list[Event]:
    return sorted(_events(measures), key=lambda event: event[0])


def fault_in_words(fault: Fault) -> str:
    return f"{fault.kind} ({fault.detail})" if fault.detail else fault.kind


def _events(measures: Measures) -> Iterator[Event]:
    for fault in measures.faults:
        yield fault.start, "cluster", f"{fault.process}: {fault_in_words(fault)}"
        if fault.end is not None:
            ending = "restarted" if fault.kind in STOPPED else f"end of {fault_in_words(fault)}"
            yield fault.end, "cluster", f"{fault.process}: {ending}"
    seen = set()
    for change in measures.roles:
        if change.node in seen:
            yield change.time, "cluster", f"{change.node}: now {change.role}"
        seen.add(change.node)
    for line in measures.lines:
        yield line.time, line.source, line.text
    if (program := measures.program) is not None:
        yield program.end, "cluster", f"program: {summary.ending(program.status)}"
