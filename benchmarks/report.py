"""Print results as Markdown."""


def table(headings, rows):
    for row in (headings, ["---"] * len(headings), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)


def target(what, measured, at_most=None, at_least=None):
    met = measured <= at_most if at_least is None else measured >= at_least
    bound = f"at most {at_most}" if at_least is None else f"at least {at_least}"
    print(f"- {what}: {measured:.3g} (target: {bound}; {'met' if met else 'MISSED'})", flush=True)
