"""What counting tokens costs: the same streams, on a route that is counted and on one that is not.

Neither body has a prompt. Reading one is for the workers' caches, and happens on any route.
"""

import json
import statistics

from benchmarks import servers
from benchmarks.cost import LOG_OFF, ROUNDS
from benchmarks.load import LOAD_CORE, PROXY_CORE, wrk
from benchmarks.report import table, target
from benchmarks.token_workers import TOKEN, TOKENS

COUNTED, UNCOUNTED = "/v1/chat/completions", "/v1/chat/other"
UNASKED = {"model": "m", "stream": True, "words": "word " * 200}
CALLERS = {
    "asks for usage": UNASKED | {"stream_options": {"include_usage": True}},
    "does not ask": UNASKED,
}
# Servers send each token as it is made. Only a dispatcher that has fallen behind reads several.
BURSTS = (1, 10)


def microseconds_per_token(server, path, body, burst):
    before = server.cpu_seconds()
    with wrk(server, 200, 5, f"{path}?burst={burst}", json.dumps(body)) as count:
        pass
    return (server.cpu_seconds() - before) / (count[1] / len(TOKEN)) * 1e6


def _compare(server, body, burst):
    """Each round's costs, without and with counting. They take turns to go first."""
    rounds = []
    for number in range(ROUNDS):
        costs = {}
        for path in (UNCOUNTED, COUNTED)[:: -1 if number % 2 else 1]:
            costs[path] = microseconds_per_token(server, path, body, burst)
        rounds.append((costs[UNCOUNTED], costs[COUNTED]))
    return rounds


def _check_what_is_counted(server):
    url = f"http://127.0.0.1:{server.port}"
    for path, counted in ((UNCOUNTED, 0), (COUNTED, TOKENS)):
        answer = servers.HTTP.post(f"{url}{path}?burst={TOKENS}", json=UNASKED)
        usage = servers.HTTP.get(f"http://127.0.0.1:{server.admin_port}/usage").json()
        (account,) = usage["tenants"].values()
        is_exact = account["output_tokens"] == counted and not account["estimated_requests"]
        if "usage" in answer.text or not is_exact:
            raise RuntimeError(f"{path} is not counted as this benchmark supposes: {account}")


def stream_cost():
    rows, ratios = [], {}
    with (
        servers.token_workers(LOAD_CORE) as ports,
        servers.snakeline_before(ports, *LOG_OFF, "--slots", 256, core=PROXY_CORE) as server,
    ):
        _check_what_is_counted(server)
        for burst in BURSTS:
            for name, body in CALLERS.items():
                rounds = _compare(server, body, burst)
                each = [counted / plain for plain, counted in rounds]
                ratios[burst, name] = statistics.median(each)
                costs = (f"{statistics.median(c):.2f}" for c in zip(*rounds, strict=True))
                spread = f"{min(each):.2f} to {max(each):.2f}"
                rows.append([name, burst, *costs, f"{ratios[burst, name]:.3f}", spread])
    headings = ["The caller", "Tokens at a time", "µs a token, not counted", "Counted", "Ratio"]
    table([*headings, "Range over the rounds"], rows)
    target("CPU with counting against without, at worst", max(ratios.values()), at_most=1.1)
