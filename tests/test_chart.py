from bench.chart import CHART, PAGE, draw, place


def test_the_chart_shows_the_current_figures():
    assert CHART.read_text() == draw(PAGE.read_text()), "run bench/chart.py"


def test_each_ratio_gets_a_mark():
    chart = draw(
        "| Against <it> | Unpipelined | Pipeline 16 |\n|-|-|-|\n| GET | 0.5, at worst | |\n"
    )
    assert f'<circle cx="{place(0.5):.0f}"' in chart and "Against &lt;it&gt;" in chart
    # The legend has one of each.
    assert (chart.count("<circle"), chart.count("opacity")) == (2, 1)
