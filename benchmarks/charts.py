"""Draw the benchmarks page's charts from its own tables: python -m benchmarks.charts"""

import re
from html import escape
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
# An image that follows a table is drawn from the column that its file is listed with here.
COLUMNS = {
    "waits": "p99",
    "bursts": "Median, ms",
    "no-op": "Calls/s",
    "cold-burst": "Bursts: pile",
    "cpu": "µs",
    "grpc-cpu": "µs",
}
LABELS, BARS, ROW = 300, 340, 24
STYLE = (
    "text{font:13px system-ui,sans-serif;fill:#1f2328}rect{fill:#9aa4af}.own{fill:#0969da}"
    ".paper{fill:#fff}"
)
_CHART = re.compile(r"((?:^\|.*\n)+)\n!\[(.+)\]\(charts/(.+)\.svg\)", re.MULTILINE)


def charts():
    """The SVG that belongs in each file."""
    drawn = {}
    for table, title, name in _CHART.findall(PAGE.read_text()):
        headings, _, *rows = (_cells(line) for line in table.splitlines())
        column = headings.index(COLUMNS[name])
        drawn[PAGE.parent / "charts" / f"{name}.svg"] = _bars(
            title, {row[0]: row[column] for row in rows}
        )
    return drawn


def _cells(line):
    plain = re.sub(r"\]\(.*?\)|[\[`]", "", line)
    return [cell.strip() for cell in plain.strip("|").split("|")]


def _bars(title, figures):
    values = [float(text.replace(",", "")) for text in figures.values()]
    width, height = LABELS + BARS + 70, ROW * (len(figures) + 2)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}">',
        f'<style>{STYLE}</style><rect class="paper" width="100%" height="100%"/>',
        f'<text x="{LABELS}" y="20" style="font-weight:600">{escape(title)}</text>',
    ]
    for row, ((label, text), value) in enumerate(zip(figures.items(), values, strict=True)):
        top, length = ROW * row + 34, max(round(BARS * value / max(values)), 1)
        kind = ' class="own"' * ("snakeline" in label)
        lines += [
            f'<text x="{LABELS - 8}" y="{top + 13}" text-anchor="end">{escape(label)}</text>',
            f'<rect{kind} x="{LABELS}" y="{top}" width="{length}" height="17"/>',
            f'<text x="{LABELS + length + 6}" y="{top + 13}">{text}</text>',
        ]
    return "\n".join([*lines, "</svg>\n"])


if __name__ == "__main__":
    for path, svg in charts().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(svg)
