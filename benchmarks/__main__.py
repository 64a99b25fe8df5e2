import argparse
import os
import platform
import resource
import tempfile

from benchmarks import (
    analysis,
    batches,
    cost,
    false_ejections,
    group,
    heavy_input,
    inference,
    jobs,
    llama_agents,
    llm,
    no_flags,
    placement,
    policies_live,
    policies_simulated,
    probing,
    python_models,
    retry_storm,
    scale,
    sickness,
    spread,
    stories,
    swapping,
    usage,
    waits,
)

BENCHMARKS = {
    "sequential": spread.sequential,
    "concurrent": spread.concurrent,
    "waits": waits.mixed_lengths,
    "triton": inference.spread,
    "grpc-waits": inference.grpc_waits,
    "pods": inference.pods,
    "large": inference.large_messages,
    "bursts": python_models.bursts,
    "no-op": python_models.no_op,
    "array": python_models.array,
    "minilm": python_models.minilm,
    "start": python_models.start,
    "submission": jobs.submission,
    "job-start": jobs.start_of_a_job,
    "million": jobs.million,
    "kills": jobs.kills,
    "shared-directory": jobs.shared_directory,
    "cold-burst": placement.cold_burst,
    "periodic": placement.periodic,
    "zipf": placement.zipf,
    "hot": placement.hot,
    "swap-crowd": swapping.crowd,
    "swap-skewed": swapping.skewed,
    "ahead": swapping.ahead,
    "ahead-random": swapping.ahead_at_random,
    "decisions": placement.decisions,
    "simulator": placement.simulator,
    "simulator-live": placement.simulator_against_live,
    "backlog": no_flags.backlog,
    "first-calls": no_flags.first_calls,
    "long-call": no_flags.long_call,
    "unlike-workers": no_flags.unlike_workers,
    "wide": no_flags.wide,
    "wide-minute": no_flags.wide_with_long_calls,
    "batchable": no_flags.batchable_service,
    "batchers": no_flags.batchers,
    "group-burst": no_flags.group_burst,
    "trials": no_flags.trials,
    "auto": policies_simulated.auto_slots,
    "changing": policies_simulated.changing_capacity,
    "unequal": policies_live.unequal,
    "short-first": policies_live.short_first,
    "short-first-seeds": policies_simulated.short_first,
    "azure": policies_simulated.azure,
    "overload": policies_simulated.overload,
    "overload-live": policies_live.overload,
    "retry-storm": retry_storm.served,
    "mooncake": llm.mooncake,
    "many-agents": llm.many_agents,
    "few-agents": llm.few_agents,
    "llama-agents": llama_agents.compare,
    "batch-large": batches.large,
    "batch-alone": batches.alone,
    "batch-live": batches.beside_live,
    "usage": usage.stream_cost,
    "sickness": sickness.lost_requests,
    "false-ejections": false_ejections.healthy_workers,
    "stories": stories.cost,
    "story-wait": stories.accuracy,
    "analyze": analysis.long_logs,
    "probe": probing.verdicts,
    "group-waits": group.waits,
    "group-cold": group.cold_models,
    "group-latency": group.latency,
    "group-kill": group.kill,
    "group-outage": group.outage,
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
