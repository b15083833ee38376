"""What the benchmarks generate: their cases, and the chart."""

from dataclasses import replace

from bench.chart import CHART, PAGE, draw, place
from bench.command_cases import LARGE, SMALL, case_of, data_commands, filling


def test_every_data_command_has_cases_that_are_accepted(run):
    refused = {}
    for command in data_commands():
        for size in (SMALL, replace(LARGE, elements=20)):
            case = case_of(command, size)
            words = [f"key:{at}" if at in case.keys else word for at, word in enumerate(case.words)]
            run("FLUSHALL")
            for key in ("model", *(words[at] for at in case.existing)):
                if key != "model" or "payload" in words:
                    for request in filling(case.kind, size, key, 0):
                        run(*request)
            reply = run.raw(*(run("DUMP model") if it == "payload" else it for it in words))
            if reply is None or reply.startswith(b"-"):
                refused[case.name] = reply
    assert refused == {}


def test_the_chart_shows_the_current_figures():
    assert CHART.read_text() == draw(PAGE.read_text()), "run bench/chart.py"


def test_each_ratio_gets_a_mark():
    chart = draw(
        "| Against <it> | Unpipelined | Pipeline 16 |\n|-|-|-|\n| GET | 0.5, at worst | |\n"
    )
    assert f'<circle cx="{place(0.5):.0f}"' in chart and "Against &lt;it&gt;" in chart
    # The legend has one of each.
    assert (chart.count("<circle"), chart.count("opacity")) == (2, 1)
