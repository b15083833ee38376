"""The report as one HTML page, which loads nothing and runs no script."""

from html import escape
from importlib.resources import files
from itertools import groupby

from slotwise.chaos import summary
from slotwise.chaos.charts import Chart
from slotwise.chaos.events import events
from slotwise.chaos.program import LOG_NAME
from slotwise.chaos.result import Measures, Report, Result

_WORKLOADS = {
    "direct": "lists, written at their primaries",
    "proxy": "lists, through the proxy",
    "bank": "transfers across shards, through the proxy",
}
_CHECKED = {"kept": "answered and kept", "lost": "answered, then lost"}
_UNCHECKED = {"unchecked": "answered, not checked"}
_OUTPUT = {"running": "program runs", "stdout": "its output", "stderr": "its error output"}
_ALWAYS_EXPLAINED = {
    "failed": "error or no answer",
    "median": "median latency",
    "worst": "worst latency",
}


def render(report: Report) -> str:
    style = files(__package__).joinpath("page.css").read_text()
    by_scenario = groupby(report.results, key=lambda result: result.scenario)
    sections = "".join(_section(name, list(results)) for name, results in by_scenario)
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Slotwise failover experiments</title>
<style>{style}</style>
<h1>Failover experiments</h1>
<p class="muted">Shards: {report.shards}. Replicas of each: {report.replicas}. Seed: {report.seed}.
{"".join(_settings(name, settings) for name, settings in report.settings.items())}
{f"<br>Your program: <code>{escape(report.command)}</code>" if report.command else ""}</p>
<div class="card">{_table(report.results)}</div>
<p class="muted">The outage is the longest time for which some key answered no write. Errors are
the requests of the checked workload that got an error or no answer; its clients keep trying, so a
longer outage has more. A stale read showed an outdated value, or one that was later undone.</p>
{sections}
</html>
"""


def _settings(system: str, settings: dict[str, str]) -> str:
    shown = ", ".join(
        f"<code>{escape(f'{name} {value}')}</code>" for name, value in settings.items()
    )
    return f"<br>{escape(system)}: {shown or 'default settings'}."


def _table(results: list[Result]) -> str:
    longest = max((each.measures.outage for each in results if each.measures), default=0) or 1
    figures = summary.headings(results)[2:-1]
    rows = []
    for name, group in groupby(results, key=lambda result: result.scenario):
        link = f'<a href="#{escape(name)}">{escape(name)}</a>'
        for index, result in enumerate(group):
            cells = [f"<td>{'' if index else link}</td>", f"<td>{escape(result.system)}</td>"]
            if result.measures is None:
                reason = escape(result.note)
                cells.append(f'<td class="reason" colspan="{len(figures) + 1}">{reason}</td>')
            else:
                share, texts = 100 * result.measures.outage / longest, summary.cells(result)
                cells.append(f'<td class="gauge"><i style="width:{share:.1f}%"></i></td>')
                cells += [_figure(heading, texts.get(heading, "")) for heading in figures]
            cells.append(f"<td>{_badge(result)}</td>")
            rows.append(f'<tr class="{"" if index else "first"}">{"".join(cells)}</tr>')
    middle = "".join(f'<th class="figure">{heading}</th>' for heading in ("", *figures))
    head = f"<tr><th>scenario</th><th>system</th>{middle}<th>verdict</th></tr>"
    return f"<table>{head}{''.join(rows)}</table>"


def _figure(heading: str, text: str) -> str:
    style = ""
    if text in (summary.NOT_CHECKED, summary.ending(None)):
        style = "unsure"
    elif heading not in ("outage", "errors", "writes") and text not in ("0", summary.ending(0)):
        style = "bad"
    return f'<td class="figure {style}">{escape(text)}</td>'


def _badge(result: Result) -> str:
    verdict = summary.verdict(result)
    if result.measures is None:
        style = ""
    else:
        style = "bad" if result.measures.violations else "good" if verdict == "ok" else "unsure"
    return f'<span class="badge {style}">{escape(verdict)}</span>'


def _section(name: str, results: list[Result]) -> str:
    peers = [result.measures for result in results if result.measures]
    cards = "".join(_card(result, peers) for result in results)
    lead = f'<h2 id="{escape(name)}">{escape(name)}</h2><p>{escape(results[0].summary)}</p>'
    return f"<section>{lead}{_legend(peers) if peers else ''}{cards}</section>\n"


def _legend(peers: list[Measures]) -> str:
    entries: dict[str, str] = {}
    for each in peers:
        entries |= _CHECKED if each.is_data_checked else _UNCHECKED
    entries |= _ALWAYS_EXPLAINED
    states = [change.role for each in peers for change in each.roles]
    faults = [fault.kind for each in peers for fault in each.faults]
    entries |= {state.replace(" ", "-"): state for state in (*sorted(states), *sorted(faults))}
    if any(each.program for each in peers):
        entries |= _OUTPUT
    keys = (f'<span><i class="{style}"></i>{words}</span>' for style, words in entries.items())
    return f'<p class="legend">{"".join(keys)}</p>'


def _card(result: Result, peers: list[Measures]) -> str:
    heading = f"<h3>{escape(result.system)} {_badge(result)}</h3>"
    remarks = "".join(f"<li>{escape(line)}</li>" for line in summary.remarks(result, in_full=False))
    parts = [heading, f'<ul class="remarks">{remarks}</ul>' * bool(remarks)]
    if (measures := result.measures) is not None:
        parts.append(f'<p class="muted">{escape(_facts(result, measures))}</p>')
        parts += [f'<div class="chart">{Chart(measures, peers).svg()}</div>', _events(measures)]
        parts.append(_folded("Examples of the violations", measures.examples))
        parts.append(_folded("One error reply of each kind", measures.errors))
    return f'<div class="card">{"".join(parts)}</div>'


def _folded(title: str, lines: list[str]) -> str:
    items = "".join(f"<li>{escape(line)}</li>" for line in lines)
    return f"<details><summary>{title}</summary><ul>{items}</ul></details>" * bool(lines)


def _facts(result: Result, measures: Measures) -> str:
    facts = {
        "Violations": _tally(measures.violations),
        "Workload": _WORKLOADS[result.workload],
        "Answered": f"{measures.writes:,} writes and {measures.reads:,} reads",
        "Errors": _tally(measures.failures) or "none",
        "Errors of the clients kept at one node": _tally(measures.pinned_failures),
        "Failovers": str(measures.failovers),
        "Longest client stall": f"{1000 * measures.client_stall:.0f}\N{NO-BREAK SPACE}ms",
    }
    return " ".join(f"{name}: {text}." for name, text in facts.items() if text)


def _events(measures: Measures) -> str:
    rows = "".join(
        f'<div class="from-{source}"><time>{time:.2f} s</time><span>{escape(text)}</span></div>'
        for time, source, text in events(measures)
    )
    title, program = "Faults and roles", measures.program
    if program is not None:
        title = "Faults, roles and the program's output"
        if program.omitted_lines:
            title += f" ({program.omitted_lines:,} more lines are in {LOG_NAME})"
    opened = " open" * bool(measures.lines)
    return f'<details{opened}><summary>{title}</summary><div class="events">{rows}</div></details>'


def _tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{number:,} {kind}" for kind, number in counts.items())
