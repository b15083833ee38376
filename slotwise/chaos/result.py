"""The verdict on an experiment, and its figures. The JSON report is these classes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from statistics import median

from slotwise.chaos.history import ListAppend, Read, Violation, violations
from slotwise.chaos.record import Fault, Record, RoleChange

_FINEST_STEP = 0.05
_MOST_MOMENTS = 600
_EXAMPLES_OF_A_KIND = 3


@dataclass
class Moment:
    """The writes that ended in one step of time."""

    kept: int = 0
    lost: int = 0
    failed: int = 0
    median_ms: float | None = None
    worst_ms: float | None = None


@dataclass
class Measures:
    seconds: float
    # The longest time for which some key had no acknowledged write.
    outage: float
    outage_start: float
    client_stall: float
    writes: int
    reads: int
    failovers: int
    failures: dict[str, int]
    errors: list[str]
    violations: dict[str, int]
    examples: list[str]
    faults: list[Fault]
    roles: list[RoleChange]
    step: float
    timeline: list[Moment]


@dataclass
class Result:
    scenario: str
    system: str
    workload: str
    # None if the scenario cannot be applied to this system; `note` then says why.
    measures: Measures | None = None
    note: str = ""


@dataclass
class Report:
    seed: int
    shards: int
    replicas: int
    # Each system's settings, without passwords.
    settings: dict[str, dict[str, str]]
    results: list[Result] = field(default_factory=list)


def measure(record: Record, lists: Mapping[bytes, Sequence[bytes]]) -> Measures:
    found = violations(record.history, lists)
    findings = [(each.kind, _describe(each)) for each in found] + record.findings
    writes = [each for each in record.history if isinstance(each, ListAppend) and each.end < inf]
    outage, outage_start = _longest_outage(record)
    step = max(_FINEST_STEP, record.seconds / _MOST_MOMENTS)
    lost = {id(each.operation) for each in found if each.kind == "lost"}
    return Measures(
        seconds=record.seconds,
        outage=outage,
        outage_start=outage_start,
        client_stall=record.client_stall,
        writes=len(writes),
        reads=sum(isinstance(each, Read) for each in record.history),
        failovers=_count_failovers(record.roles),
        failures=dict(Counter(reason for _, reason in record.failures)),
        errors=list(record.errors.values()),
        violations=dict(Counter(kind for kind, _ in findings)),
        examples=_examples(findings),
        faults=record.faults,
        roles=record.roles,
        step=step,
        timeline=_timeline(record, writes, lost, step),
    )


def _longest_outage(record: Record) -> tuple[float, float]:
    latest: dict[bytes, float] = {}
    gaps = []
    for write in record.served:
        previous = latest.get(write.key, write.start)
        gaps.append((write.end - previous, previous))
        latest[write.key] = write.end
    gaps += [(record.seconds - end, end) for end in latest.values()]
    # Before the first fault, clients are still connecting.
    since = min((fault.start for fault in record.faults), default=0.0)
    gaps = [(length, start) for length, start in gaps if start + length >= since]
    return max(gaps, default=(record.seconds, 0.0))


def _count_failovers(changes: list[RoleChange]) -> int:
    roles: dict[str, str] = {}
    count = 0
    for change in changes:
        count += change.role == "primary" and roles.get(change.node) == "replica"
        roles[change.node] = change.role
    return count


def _timeline(
    record: Record, writes: list[ListAppend], lost: set[int], step: float
) -> list[Moment]:
    moments = [Moment() for _ in range(int(record.seconds / step))]
    ended: dict[int, list[ListAppend]] = {}
    for write in writes:
        ended.setdefault(int(write.end / step), []).append(write)
    failures = Counter(int(time / step) for time, _ in record.failures)
    for index, moment in enumerate(moments):
        moment.failed = failures[index]
        if batch := ended.get(index):
            moment.lost = sum(id(write) in lost for write in batch)
            moment.kept = len(batch) - moment.lost
            latencies = [1000 * (write.end - write.start) for write in batch]
            moment.median_ms = round(median(latencies), 3)
            moment.worst_ms = round(max(latencies), 3)
    return moments


def _describe(violation: Violation) -> str:
    operation = violation.operation
    verb = "read" if isinstance(operation, Read) else "write"
    value = "nothing" if operation.value is None else operation.value.decode(errors="replace")
    return f"the {verb} of {value} at {operation.key.decode()}, begun at {operation.start:.3f} s"


def _examples(findings: list[tuple[str, str]]) -> list[str]:
    shown = Counter[str]()
    examples = []
    for kind, seen in findings:
        shown[kind] += 1
        if shown[kind] <= _EXAMPLES_OF_A_KIND:
            examples.append(f"{kind}: {seen}")
    return examples
