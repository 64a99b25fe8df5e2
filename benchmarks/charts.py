"""Draw the benchmarks page's charts from its own tables: python -m benchmarks.charts

An image that follows a benchmark's block shows the first column of figures in its first table.
"""

import re
from html import escape

from benchmarks import page

BARS, ROW, CHARACTER = 340, 24, 7
STYLE = (
    "text{font:13px system-ui,sans-serif;fill:#1f2328}rect{fill:#9aa4af}.own{fill:#0969da}"
    ".paper{fill:#fff}"
)
_CHART = re.compile(r"!\[(.+)\]\(charts/(.+)\.svg\)")


def charts():
    """The SVG that belongs in each file."""
    drawn = {}
    for title, name in _CHART.findall(page.BENCHMARKS.read_text()):
        _, rows = page.first_table(name)
        figures = {row[0].replace("`", ""): row[1] for row in rows}
        drawn[page.BENCHMARKS.parent / "charts" / f"{name}.svg"] = _bars(title, figures)
    return drawn


def redraw():
    for path, svg in charts().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(svg)


def _bars(title, figures):
    values = [*map(page.number, figures.values())]
    labels = CHARACTER * max(map(len, figures)) + 20
    width, height = labels + BARS + 70, ROW * (len(figures) + 2)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}">',
        f'<style>{STYLE}</style><rect class="paper" width="100%" height="100%"/>',
        f'<text x="{labels}" y="20" style="font-weight:600">{escape(title)}</text>',
    ]
    for row, ((label, text), value) in enumerate(zip(figures.items(), values, strict=True)):
        top, length = ROW * row + 34, max(round(BARS * value / max(values)), 1)
        kind = ' class="own"' * ("snakeline" in label)
        lines += [
            f'<text x="{labels - 8}" y="{top + 13}" text-anchor="end">{escape(label)}</text>',
            f'<rect{kind} x="{labels}" y="{top}" width="{length}" height="17"/>',
            f'<text x="{labels + length + 6}" y="{top + 13}">{text}</text>',
        ]
    return "\n".join([*lines, "</svg>\n"])


if __name__ == "__main__":
    redraw()
