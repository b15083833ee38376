"""Draws docs/performance.svg from the tables of ratios in docs/performance.md."""

import re
from html import escape
from math import log2
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
CHART = PAGE.with_suffix(".svg")
TABLE = re.compile(r"^\| (Against .*) \| Unpipelined \| Pipeline 16 .*\n.*\n((?:\|.*\n)+)", re.M)
WIDTH, PLOT_LEFT, PLOT_RIGHT, ROW = 860, 400, 830, 20
TICKS = (0.01, 0.03, 0.1, 0.25, 0.5, 1, 2, 4)
# The two marks differ in shape too, for those who cannot tell their colours apart.
MARKS = {
    "unpipelined": '<circle cx="{x:.0f}" cy="{y}" r="4.5" fill="#0b62a4"/>',
    "pipeline 16": '<path d="M{x:.0f} {y}m0 -6l6 6l-6 6l-6 -6z" fill="#d95f02" opacity=".85"/>',
}


def place(ratio: float) -> float:
    share = log2(ratio / TICKS[0]) / log2(TICKS[-1] / TICKS[0])
    return PLOT_LEFT + share * (PLOT_RIGHT - PLOT_LEFT)


def label(x: float, y: int, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y + 4}" {style}>{escape(words.replace("`", ""))}</text>'


def line(x1: float, y1: int, x2: float, y2: int, colour: str) -> str:
    return f'<path d="M{x1:.0f} {y1}L{x2:.0f} {y2}" stroke="{colour}"/>'


def draw(page: str) -> str:
    shapes = [label(10, ROW, "Slotwise's rate over the peer's; right of 1 is faster")]
    for x, (name, mark) in zip((600, 720), MARKS.items(), strict=True):
        shapes += mark.format(x=x, y=ROW), label(x + 12, ROW, name)
    y = 2 * ROW
    for heading, rows in TABLE.findall(page):
        y += ROW + 6
        shapes.append(label(10, y, heading, 'font-weight="bold"'))
        for row in rows.splitlines():
            y += ROW
            name, *ratios = (cell.strip() for cell in row.split("|")[1:4])
            shapes += label(22, y, name), line(PLOT_LEFT, y, PLOT_RIGHT, y, "#eee")
            for ratio, mark in zip(ratios, MARKS.values(), strict=True):
                if ratio:
                    shapes.append(mark.format(x=place(float(ratio.split(",")[0])), y=y))
    axes = []
    for tick in TICKS:
        x = place(tick)
        axes.append(line(x, 3 * ROW, x, y + 10, "#333" if tick == 1 else "#ddd"))
        axes += (label(x, at, str(tick), 'text-anchor="middle"') for at in (2 * ROW + 8, y + 22))
    size = f'width="{WIDTH}" height="{y + 2 * ROW}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *axes, *shapes, "</svg>\n"])


if __name__ == "__main__":
    CHART.write_text(draw(PAGE.read_text()))
