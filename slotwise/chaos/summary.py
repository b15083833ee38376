"""The table of results and the verdicts, for the terminal and the page alike."""

from collections.abc import Sequence

from slotwise.chaos.result import Measures, Result

NOT_CHECKED = "not checked"

_COUNTS = {"lost": ("lost",), "duplicated": ("duplicated",), "stale": ("stale", "undone")}
_COLUMNS = {kind: heading for heading, kinds in _COUNTS.items() for kind in kinds}


def headings(results: Sequence[Result]) -> list[str]:
    program = ["program"] * any(each.measures and each.measures.program for each in results)
    return ["scenario", "system", "outage", "errors", "writes", *_COUNTS, *program, "verdict"]


def cells(result: Result) -> dict[str, str]:
    """By heading. An experiment that was not run has no figures."""
    row = {"scenario": result.scenario, "system": result.system, "verdict": verdict(result)}
    if (measures := result.measures) is not None:
        row["outage"] = outage(measures)
        row["errors"] = f"{sum(measures.failures.values()):,}"
        row["writes"] = f"{measures.writes:,}"
        for heading, kinds in _COUNTS.items():
            count = sum(measures.violations.get(kind, 0) for kind in kinds)
            row[heading] = f"{count:,}" if measures.is_data_checked else NOT_CHECKED
        if measures.program is not None:
            row["program"] = ending(measures.program.status)
    return row


def outage(measures: Measures) -> str:
    return f"{'over ' * measures.is_outage_open}{measures.outage:.2f} s"


def ending(status: int | None) -> str:
    return "stopped" if status is None else f"exit {status}" if status >= 0 else f"signal {-status}"


def has_passed(measures: Measures) -> bool:
    return measures.is_data_checked and not measures.violations and not measures.error


def verdict(result: Result) -> str:
    measures = result.measures
    if measures is None:
        return "not run"
    if measures.violations:
        kinds = (_COLUMNS.get(kind, kind) for kind in measures.violations)
        return f"FAILED: {', '.join(dict.fromkeys(kinds))}"
    if measures.error:
        return "scenario error"
    if not measures.is_data_checked:
        return NOT_CHECKED
    return "ok" if measures.is_program_checked else f"ok, program {NOT_CHECKED}"


def remarks(result: Result, in_full: bool = True) -> list[str]:
    """What explains the verdict. Unless `in_full`, the table's counts get no examples."""
    lines = [result.note]
    if (measures := result.measures) is not None:
        error = measures.error and f"The scenario raised {measures.error}"
        skipped = () if in_full else (*_COLUMNS, "reordered")
        lines += [error, *measures.caveats]
        lines += [each for each in measures.examples if not each.startswith(skipped)]
    return list(filter(None, lines))
