"""Closed-loop load from wrk, and the requests that it can send."""

import os
import re
import subprocess
import tempfile
from contextlib import contextmanager

# The proxy has one core to itself; the load and the workers share another.
PROXY_CORE, LOAD_CORE = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
POST = """
wrk.method = "POST"
wrk.body = '%s'
wrk.headers["Content-Type"] = "application/json"
"""
# With Host, Content-Type and Content-Length, these are the twelve of a page's fetch().
BROWSER = """
wrk.headers["Connection"] = "keep-alive"
wrk.headers["User-Agent"] = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 " ..
    "(KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36"
wrk.headers["Accept"] = "*/*"
wrk.headers["Origin"] = "https://app.example.com"
wrk.headers["Sec-Fetch-Site"] = "same-origin"
wrk.headers["Sec-Fetch-Mode"] = "cors"
wrk.headers["Referer"] = "https://app.example.com/chat"
wrk.headers["Accept-Encoding"] = "gzip, deflate, br, zstd"
wrk.headers["Accept-Language"] = "en-GB,en;q=0.9"
"""
# 64 conversations of 100 kB take turns. Each has the same system prompt and then 19 messages.
CHATS = """
local chats, turn = {}, 0
local function message(role, seed)
    math.randomseed(seed)
    local words = {}
    for n = 1, 700 do
        words[n] = string.format("w%05d", math.random(99999)) .. (n % 14 == 0 and "\\\\n" or "")
    end
    return string.format('{"role":"%s","content":"%s"}', role, table.concat(words, " "))
end
init = function()
    for chat = 1, 64 do
        local messages = {message("system", 0)}
        for n = 1, 19 do
            messages[n + 1] = message(n % 2 == 1 and "user" or "assistant", 100 * chat + n)
        end
        local body = '{"model":"m","messages":[' .. table.concat(messages, ",") .. ']}'
        chats[chat] = wrk.format(nil, nil, nil, body)
    end
end
request = function()
    turn = turn % #chats + 1
    return chats[turn]
end
"""
BYTES = "done = function(summary) print(summary.bytes) end"


@contextmanager
def wrk(server, connections, seconds, path="/predict", body='{"text":"hello"}', lua=""):
    """Yields a list, which holds the numbers of requests and bytes read once the load has ended."""
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(POST % body + lua + BYTES)
        script.flush()
        command = (
            f"taskset -c {LOAD_CORE} wrk -t1 -c{connections} -d{seconds}s --timeout 30s "
            f"-s {script.name} http://127.0.0.1:{server.port}{path}"
        )
        with subprocess.Popen(command.split(), stdout=subprocess.PIPE, text=True) as load:
            count = []
            yield count
            output = load.communicate()[0]
    if "Non-2xx" in output or "Socket errors" in output:
        raise RuntimeError(f"requests failed:\n{output}")
    count += int(re.search(r"(\d+) requests in", output)[1]), int(output.split()[-1])
