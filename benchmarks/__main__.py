import argparse
import os
import platform
import resource
import tempfile

from benchmarks import (
    analysis,
    batches,
    cost,
    group,
    heavy_input,
    inference,
    jobs,
    llm,
    no_flags,
    placement,
    policies_live,
    policies_simulated,
    python_models,
    retry_storm,
    scale,
    sickness,
    spread,
    stories,
    usage,
    waits,
)

BENCHMARKS = {
    "sequential": spread.sequential,
    "waits": waits.mixed_lengths,
    "triton": inference.spread,
    "grpc-waits": inference.grpc_waits,
    "large": inference.large_messages,
    "bursts": python_models.bursts,
    "no-op": python_models.no_op,
    "array": python_models.array,
    "minilm": python_models.minilm,
    "start": python_models.start,
    "submission": jobs.submission,
    "job-start": jobs.start_of_a_job,
    "million": jobs.million,
    "cold-burst": placement.cold_burst,
    "periodic": placement.periodic,
    "zipf": placement.zipf,
    "hot": placement.hot,
    "decisions": placement.decisions,
    "simulator": placement.simulator,
    "backlog": no_flags.backlog,
    "first-calls": no_flags.first_calls,
    "long-call": no_flags.long_call,
    "unlike-workers": no_flags.unlike_workers,
    "wide": no_flags.wide,
    "batchers": no_flags.batchers,
    "auto": policies_simulated.auto_slots,
    "unequal": policies_live.unequal,
    "short-first-seeds": policies_simulated.short_first,
    "azure": policies_simulated.azure,
    "overload-live": policies_live.overload,
    "retry-storm": retry_storm.served,
    "mooncake": llm.mooncake,
    "many-agents": llm.many_agents,
    "few-agents": llm.few_agents,
    "batch-large": batches.large,
    "batch-alone": batches.alone,
    "batch-live": batches.beside_live,
    "usage": usage.stream_cost,
    "sickness": sickness.lost_requests,
    "stories": stories.cost,
    "analyze": analysis.long_logs,
    "group-waits": group.waits,
    "group-latency": group.latency,
    "cpu": cost.cpu_per_request,
    "grpc-cpu": cost.cpu_per_call,
    "latency": cost.latency,
    "queue": cost.deep_queue,
    "bodies": scale.large_bodies,
    "event-streams": scale.event_streams,
    "heavy-input": heavy_input.others_wait,
    "many-workers": scale.many_workers,
    "connections": scale.idle_connections,
    "soak": scale.soak,
    "idle": cost.idle,
}

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(BENCHMARKS)}")
names = parser.parse_args().names or list(BENCHMARKS)
if unknown := set(names) - set(BENCHMARKS):
    parser.error(f"no such benchmark: {', '.join(unknown)}")

_, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
print(f"Python {platform.python_version()} on {platform.platform()}")
for name in names:
    print(f"\n## {name}\n", flush=True)
    # A `Pool` is not started through `servers`, and must not remember slot counts either.
    with tempfile.TemporaryDirectory() as state:
        os.environ["XDG_STATE_HOME"] = state
        BENCHMARKS[name]()
