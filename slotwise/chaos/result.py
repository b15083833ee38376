"""The verdict on an experiment, and its figures. The JSON report is these classes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import inf, isclose
from statistics import median

from slotwise.chaos.history import ListAppend, Read, Violation, violations
from slotwise.chaos.record import Failure, Line, ProgramRun, Record, RoleChange
from slotwise.local.fault_log import Fault

_FINEST_STEP = 0.05
_MOST_MOMENTS = 600
_EXAMPLES_OF_A_KIND = 3
# A shorter silence at the end is only the gap between two writes.
_OPEN_SECONDS = 0.5
_NOTABLE_STALL = 0.05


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
    # It had not ended when the experiment did.
    is_outage_open: bool
    client_stall: float
    writes: int
    reads: int
    failovers: int
    # The requests that got an error or no answer, by the first word of the reason.
    failures: dict[str, int]
    # The same for the clients that a scenario kept at one node.
    pinned_failures: dict[str, int]
    # The first error reply with each first word.
    errors: list[str]
    # Whether the final data was compared with what the clients had seen.
    is_data_checked: bool
    violations: dict[str, int]
    examples: list[str]
    # What a reader must know before trusting the figures.
    caveats: list[str]
    # The mistake that ended the scenario early, if any.
    error: str
    program: ProgramRun | None
    lines: list[Line]
    faults: list[Fault]
    roles: list[RoleChange]
    step: float
    timeline: list[Moment]

    @property
    def is_program_checked(self) -> bool:
        """Whether it met a fault, and gave a status."""
        program = self.program
        return program is None or (program.status is not None and _met_faults(program, self.faults))


@dataclass
class Result:
    scenario: str
    system: str
    workload: str
    # None if the scenario cannot be applied to this system; `note` then says why.
    measures: Measures | None = None
    note: str = ""
    # What the scenario does.
    summary: str = ""


@dataclass
class Report:
    seed: int
    shards: int
    replicas: int
    # Each system's settings, without passwords.
    settings: dict[str, dict[str, str]]
    results: list[Result] = field(default_factory=list)
    # The user's program, without passwords.
    command: str | None = None


def measure(record: Record, lists: Mapping[bytes, Sequence[bytes]] | None) -> Measures:
    """`lists` is None if they could not be read."""
    found = violations(record.history, lists or {})
    findings = [(each.kind, _describe(each)) for each in found] + record.wrong_data
    caveats = list(record.caveats)
    is_checked = lists is not None
    if findings and record.interference:
        caveats.append(f"The data was not checked, as {record.interference}.")
        is_checked, found, findings = False, [], []
    elif not is_checked:
        caveats.append("The data was not checked, as it could not be read.")
    if not record.faults:
        caveats.append("No fault was injected.")
    findings += record.findings
    if record.program is not None:
        _judge_program(record.program, record, findings, caveats)
    pinned = [each for each in record.failures if each.route == "pinned"]
    failures = [each for each in record.failures if each.route != "pinned"]
    samples = {each.code: each.message for each in reversed(record.failures) if each.is_reply}
    writes = [each for each in record.history if isinstance(each, ListAppend) and each.end < inf]
    outage, outage_start = _longest_outage(record)
    if record.client_stall > max(outage / 2, _NOTABLE_STALL):
        caveats.append("The clients were short of CPU time, which may explain much of the outage.")
    step = max(_FINEST_STEP, record.seconds / _MOST_MOMENTS)
    lost = {id(each.operation) for each in found if each.kind == "lost"}
    return Measures(
        seconds=record.seconds,
        outage=outage,
        outage_start=outage_start,
        is_outage_open=outage > _OPEN_SECONDS and isclose(outage_start + outage, record.seconds),
        client_stall=record.client_stall,
        writes=len(writes),
        reads=sum(isinstance(each, Read) for each in record.history),
        failovers=_count_failovers(record.roles),
        failures=dict(Counter(each.code for each in failures)),
        pinned_failures=dict(Counter(each.code for each in pinned)),
        errors=sorted(samples.values()),
        is_data_checked=is_checked,
        violations=dict(Counter(kind for kind, _ in findings)),
        examples=_examples(findings),
        caveats=caveats,
        error=record.error,
        program=record.program,
        lines=record.lines,
        faults=record.faults,
        roles=record.roles,
        step=step,
        timeline=_timeline(record, writes, failures, lost, step),
    )


def _met_faults(program: ProgramRun, faults: list[Fault]) -> bool:
    return not faults or program.end > min(fault.start for fault in faults)


def _judge_program(
    program: ProgramRun, record: Record, findings: list[tuple[str, str]], caveats: list[str]
) -> None:
    if not _met_faults(program, record.faults):
        caveats.append("The program ended before the first fault, so it met none.")
    if program.status is None:
        caveats.append("The program was still running, and ended by SIGTERM without a status.")
    elif program.status:
        how = (
            f"with status {program.status}"
            if program.status > 0
            else f"by signal {-program.status}"
        )
        when = ", after it was sent SIGTERM" * program.was_stopped
        errors = [line.text for line in record.lines if line.source == "stderr" and line.text]
        said = f". Its error output includes: {errors[-1]}" if errors else ""
        findings.append(("program", f"it ended {how} at {program.end:.2f} s{when}{said}"))


def _longest_outage(record: Record) -> tuple[float, float]:
    latest: dict[bytes, float] = {}
    gaps = []
    # Answers that came after the end must not hide that an outage lasted until then.
    for write in filter(lambda write: write.end <= record.seconds, record.served):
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
    record: Record, writes: list[ListAppend], failed: list[Failure], lost: set[int], step: float
) -> list[Moment]:
    moments = [Moment() for _ in range(int(record.seconds / step))]
    ended: dict[int, list[ListAppend]] = {}
    for write in writes:
        ended.setdefault(int(write.end / step), []).append(write)
    failures = Counter(int(each.end / step) for each in failed if each.is_write)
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
