"""What a benchmark reports. All of it is printed, and only tables can reach the page."""

from benchmarks.page import markdown

tables, misses = [], []


def table(headings, rows):
    tables.append(markdown(headings, rows))
    print(tables[-1], end="\n\n", flush=True)


def target(what, measured, at_most=None, at_least=None):
    met = measured <= at_most if at_least is None else measured >= at_least
    bound = f"at most {at_most}" if at_least is None else f"at least {at_least}"
    line = f"{what}: {measured:.3g} (target: {bound})"
    print(f"- {line} {'met' if met else 'MISSED'}", flush=True)
    if not met:
        misses.append(line)
