"""The command that compares policies on virtual time."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

from snakeline.cli.options import (
    AsJson,
    argument,
    check_choice,
    check_ending,
    check_units,
    count,
    duration,
    number,
    option,
    positive_duration,
    print_json,
    write_result,
)
from snakeline.settings.errors import SetupError

USUAL_BUSYNESS = 0.8
USUAL_WORKERS = 4


def simulate(
    trace: Annotated[
        str | None,
        argument("TRACE", "CSV or JSON Lines; - is standard input. Else requests are made up."),
    ] = None,
    workers: Annotated[
        int | None,
        count("Fleet", "Else 4, or as many as --target-p99 needs.", "--workers", "-n", most=10_000),
    ] = None,
    slots: Annotated[int, count("Fleet", "Requests at once on each.", "--slots")] = 1,
    models_per_worker: Annotated[
        int | None,
        count("Fleet", "Models that each holds; 20 with --models.", "--models-per-worker"),
    ] = None,
    loads_per_worker: Annotated[
        int, count("Fleet", "Loads at once on each.", "--loads-per-worker")
    ] = 1,
    load_time: Annotated[str, option("Fleet", "DURATION", "Of an unload and a load.")] = "1s",
    requests: Annotated[int, count("Made-up requests", "How many.", "--requests")] = 50_000,
    rate: Annotated[
        float | None,
        option(
            "Made-up requests",
            "N",
            "A second; else 80% of capacity.",
            parser=number("--rate", float, 1e-6, 10**9),
        ),
    ] = None,
    work: Annotated[
        str | None, option("Made-up requests", "DURATION", "Mean time on a worker; else 100ms.")
    ] = None,
    lengths: Annotated[
        str, option("Made-up requests", "KIND", "exponential, fixed, lognormal or mixed.")
    ] = "exponential",
    models: Annotated[
        int | None, count("Made-up requests", "Models.", "--models", most=10**6)
    ] = None,
    pattern: Annotated[
        str, option("Made-up requests", "KIND", "zipf, uniform, periodic or bursts.")
    ] = "zipf",
    burst: Annotated[
        int, count("Made-up requests", "Models asked for in one burst.", "--burst")
    ] = 50,
    time_column: Annotated[str | None, option("Trace", "NAME", "When each arrived.")] = None,
    work_column: Annotated[str | None, option("Trace", "NAME", "How long each ran.")] = None,
    model_column: Annotated[str | None, option("Trace", "NAME", "Its model.")] = None,
    time_unit: Annotated[str | None, option("Trace", "UNIT", "d, s, ms, us or ns.")] = None,
    work_unit: Annotated[str | None, option("Trace", "UNIT", "s, ms, us or ns.")] = None,
    per_token: Annotated[
        str | None, option("Trace", "DURATION", "Work is this for each output token.")
    ] = None,
    policy: Annotated[
        list[str] | None, option("Results", "NAME", "Run only this one. May be repeated.")
    ] = None,
    target_p99: Annotated[
        str | None, option("Results", "DURATION", "Find the workers needed for this p99 wait.")
    ] = None,
    chart: Annotated[Path | None, option("Results", "FILE", "Draw the waits, as SVG.")] = None,
    seed: Annotated[
        int,
        option(
            "Results", "N", "The same seed gives the same figures.", parser=number("--seed", int)
        ),
    ] = 1,
    as_json: AsJson = False,
) -> None:
    """Replay a workload through snakeline's scheduler and the usual balancers, on virtual time."""
    from snakeline.cli.simulate_table import print_table
    from snakeline.lab import chart as drawn
    from snakeline.lab import policies, report
    from snakeline.lab import workload as made
    from snakeline.lab.columns import Hints
    from snakeline.lab.outcome import Fleet
    from snakeline.lab.trace import read_trace

    mean_work = 0.1 if work is None else positive_duration("--work", work)
    target = None if target_p99 is None else duration("--target-p99", target_p99)
    loading = duration("--load-time", load_time)
    fleet = Fleet(
        workers or USUAL_WORKERS, slots, models_per_worker or 20, loads_per_worker, loading
    )
    check_choice("--lengths", lengths, made.LENGTHS)
    check_choice("--pattern", pattern, made.PATTERNS)
    check_units(time_unit, work_unit)
    check_ending("--chart", chart, ".svg")

    notes: list[str] = []
    if trace is None:
        if (models_per_worker or pattern != "zipf") and not models:
            raise SetupError("--models-per-worker and --pattern are about models; give --models")
        capacity = fleet.workers * slots / mean_work
        if models:
            capacity = min(capacity, fleet.workers * loads_per_worker / (loading or 1e-9))
        rate = rate or USUAL_BUSYNESS * capacity
        recipe = made.Recipe(requests, rate, mean_work, lengths, models or 0, pattern, burst)
        workload = made.make_up(recipe, seed)
    else:
        if rate or models:
            raise SetupError("a trace has its own rate and models; drop --rate and --models")
        token = None if per_token is None else positive_duration("--per-token", per_token)
        hints = Hints(time_column, work_column, time_unit, work_unit, model_column, token)
        read = read_trace(trace, hints, with_models=bool(models_per_worker))
        if read.works is None and work is None:
            raise SetupError(
                f"{trace} does not say how long each request ran; "
                "give --work-column, or --per-token or --work to model that"
            )
        works = read.works if work is None else None
        works = works or made.lengths(lengths, mean_work, len(read.arrivals), seed)
        workload, notes = made.Workload(read.arrivals, works, read.models), read.notes

    for name in policy or ():
        check_choice("--policy", name, policies.policies_for(workload))
    names = list(dict.fromkeys(policy or policies.policies_for(workload)))
    needed = {}
    if target is not None:
        needed = {n: policies.workers_needed(n, workload, fleet, seed, target) for n in names}
        enough = [each for each in needed.values() if each]
        if workers is None and enough:
            fleet = replace(fleet, workers=min(enough))
    outcomes = {name: policies.simulate(name, workload, fleet, seed) for name in names}
    rows = [report.figures(name, each, bool(workload.models)) for name, each in outcomes.items()]
    for row, fewest in zip(rows, needed.values(), strict=False):
        row["workers_needed"] = fewest
    if chart is not None:
        write_result("--chart", chart, drawn.chart(outcomes))

    summary = report.summary(workload, fleet)
    if as_json:
        document = {"workload": summary, "fleet": asdict(fleet), "seed": seed, "notes": notes}
        print_json(document | {"policies": rows})
    else:
        print_table([*report.in_words(summary, fleet), *notes], rows)
