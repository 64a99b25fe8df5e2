"""What each tenant has used, as the admin port, the metrics and the access log tell it."""

import gzip
import json
import signal
from contextlib import ExitStack, closing

import pytest

from snakeline.dispatch.accounts import FIELDS, Row
from snakeline.group.accounts import shortened
from snakeline.lab.analysis.formats import from_text
from tests.support.generating import CACHED, PROMPT, Generating, compact, events_of
from tests.support.grpc_standin import STREAM_INFER, failure_of
from tests.support.jobs import Jobs
from tests.support.llm_standin import LlmStandIn
from tests.support.running import client, until

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
ASK = {"model": "base", "messages": [{"role": "user", "content": "Hello " * 100}], "max_tokens": 5}
STREAM = ASK | {"stream": True}
KEYS = ("--tenant-key", "web=w", "--tenant-key", "lab=l", "--api-key", "operator")
WEB, LAB = {"Authorization": "Bearer w"}, {"Authorization": "Bearer l"}


@pytest.fixture
def llm(gates):
    with ExitStack() as stack:

        def make(kind="vllm", **options):
            made = stack.enter_context(closing(LlmStandIn(gates, kind, **options)))
            made.script = Generating(made, kind)
            return made

        yield make


def used(running, tenant="(none)"):
    return running.admin.get("/usage").raise_for_status().json()["tenants"].get(tenant)


def counts(account, *names):
    names = names or ("requests", "errors", "input_tokens", "output_tokens", "estimated_requests")
    return tuple(account[name] for name in names)


def by_model(account):
    return {each["model"]: each["requests"] for each in account["models"]}


def test_it_is_in_the_command_the_metrics_and_the_log(proxy, llm):
    running = proxy(llm(), *KEYS)
    for body in (ASK, STREAM):
        running.http.post(CHAT, json=body, headers=WEB).raise_for_status()
    packed = running.http.post(f"{CHAT}?coding=gzip", json=ASK, headers=LAB)
    assert packed.headers["Content-Encoding"] == "gzip"
    for light in ("/health", "/v1/models", "/metrics"):
        running.http.get(light, headers=WEB).raise_for_status()
    assert running.http.post("/sleep", headers=LAB).status_code == 403
    assert running.http.post(CHAT, json=ASK).status_code == 401

    report = json.loads(running.command("usage", "--json").stdout)
    assert list(report["tenants"]) == ["key-1", "lab", "web"] and report["dispatchers"] == 1
    web, lab = report["tenants"]["web"], report["tenants"]["lab"]
    assert counts(web) == (2, 0, 2 * PROMPT, 10, 0) and counts(lab) == (2, 1, PROMPT, 5, 0)
    assert by_model(web) == {"base": 2} and web["work_seconds"] > 0
    labels = {"tenant": "web", "pool": "default", "model": "base"}
    assert running.metric("usage_cached_tokens_total", **labels) == 2 * CACHED
    table = running.command("usage").stdout
    assert f"usage since {report['since']}" in table
    row = next(line.split() for line in table.splitlines() if line.startswith("web"))
    assert row[:5] + row[7:10] == ["web", "default", "base", "2", "0", "22", "16", "10"]
    line = running.stdout[1]
    assert " model=base tenant=web input_tokens=11 cached_tokens=8 output_tokens=5 id=" in line
    assert from_text(line).service == "default"


def test_callers_cannot_make_up_labels(proxy, llm):
    worker = llm()
    worker.adapters["tuned"] = "/path"
    running = proxy([worker, llm(model="other")], "--alias", "nick=other", "--access-log", "json")
    for number, model in enumerate(["tuned", "nick", "other", "made-up-1", "made-up-2"]):
        claim = {"Snakeline-Tenant": f"claimed {number}"}
        running.http.post(CHAT, json=ASK | {"model": model}, headers=claim)
    assert by_model(used(running, "(other)")) == {"tuned": 1, "other": 2, None: 2}
    assert used(running, "(other)")["errors"] == 2
    page = running.admin.get("/metrics").text
    assert "claimed" not in page and "made-up" not in page
    logged = json.loads(until(lambda: running.stdout[1:])[0])
    assert (logged["tenant"], logged["model"], logged["output_tokens"]) == ("claimed 1", "other", 5)


@pytest.mark.parametrize("kind", ["vllm", "sglang"])
def test_a_stream_that_did_not_ask_is_counted_and_seen_as_it_would_have_been(proxy, llm, kind):
    worker = llm(kind)
    running = proxy(worker, "--alias", "nick=base")
    long = {"messages": [{"role": "user", "content": "word " * 40_000}]}
    changes = [
        {},
        {"model": "nick"},
        long,
        long | {"stream_options": {"include_usage": False, "other": 1}},
        {"stream_options": None},
        {"stream_options": {"continuous_usage_stats": True}},
        {"stream_options": {"include_usage": True}},
    ]
    for path in (CHAT, COMPLETIONS):
        for body in (STREAM | change for change in changes):
            answer = running.http.post(path, content=b" %b\n" % compact(body))
            assert answer.content == b"".join(events_of(kind, path, body))
            sent = json.loads(worker.calls[-1].body)
            options = sent.pop("stream_options")
            assert options["include_usage"] and ("other" in options) == ("other" in str(body))
            assert sent == {**STREAM, "messages": body["messages"]}
    packed = {"content": gzip.compress(compact(STREAM)), "headers": {"Content-Encoding": "gzip"}}
    assert running.http.post(CHAT, **packed).content == b"".join(events_of(kind, CHAT, STREAM))
    assert counts(used(running)) == (15, 0, 15 * PROMPT, 75, 0)
    assert running.status()["usage"]["body_memory"] == 0

    failed = running.http.post(f"{CHAT}?error=1", json=STREAM)
    assert failed.content == b"".join(events_of(kind, CHAT, STREAM, error=True))
    assert used(running)["errors"] == running.workers()[worker.name]["failures"] == 1


def test_it_is_so_with_pings_and_over_http2(proxy, llm, gates):
    running = proxy(llm(), "--slots", 1, "--stream-ping", "20ms")
    wanted = b"".join(events_of("vllm", CHAT, STREAM))
    with running.http.stream("POST", f"{CHAT}?pause=go", json=STREAM) as first:
        pieces = first.iter_raw()
        start = next(pieces)  # Its first token has come, though the next is held up.
        with running.http.stream("POST", CHAT, json=STREAM) as second:
            waited = second.iter_raw()
            assert next(waited).startswith(b": ping")
            gates.open("go")
            for seen in (start + b"".join(pieces), b"".join(waited)):
                assert seen.replace(b": ping\n\n", b"") == wanted
    with closing(client(running.url, http1=False, http2=True)) as http:
        assert http.post(CHAT, json=STREAM).content.replace(b": ping\n\n", b"") == wanted
    assert counts(used(running)) == (3, 0, 3 * PROMPT, 15, 0) and used(running)["wait_seconds"] > 0


def test_a_retry_is_one_request_and_an_unknown_server_is_not_asked(proxy, llm, worker):
    full = llm()
    full.failures[CHAT] = 503, {"error": "full"}
    worker.script = Generating(worker, "plain")
    running, calls = proxy([full, worker], "--affinity", "off"), 4
    body = compact({name: value for name, value in STREAM.items() if name != "model"})
    for _ in range(calls):
        running.http.post(CHAT, content=body).raise_for_status()
    assert b"include_usage" in next(call.body for call in full.heard if call.target == CHAT)
    assert {call.body for call in worker.calls if call.target == CHAT} == {body}
    requests, errors, prompt, output, estimated = counts(used(running))
    assert (requests, errors, output, estimated) == (calls, 0, 5 * calls, calls)
    assert 140 < prompt / calls < 180


def test_a_caller_that_hangs_up_is_charged_an_estimate(proxy, llm):
    running = proxy(llm())
    with running.http.stream("POST", f"{CHAT}?pause=never", json=STREAM) as answer:
        next(answer.iter_raw())
    until(lambda: used(running))
    requests, errors, prompt, output, estimated = counts(used(running))
    assert (requests, errors, output, estimated) == (1, 0, 1, 1) and 140 < prompt < 180
    assert "output_tokens=1 tokens_estimated=true" in until(lambda: running.stdout)[0]
    assert "estimated tokens, for 1 request" in running.command("usage").stdout


def test_refusals_are_errors_and_work_counts_after_its_caller_has_left(
    proxy, worker, gates, background
):
    worker.script = Generating(worker, "plain")
    running = proxy(worker, *KEYS, "--slots", 1, "--queue-limit", 0)
    hurried = WEB | {"Snakeline-Timeout": "200ms"}
    assert running.http.post(f"{CHAT}?pause=go", json=ASK, headers=hurried).status_code == 504
    assert running.http.post(CHAT, json=ASK, headers=LAB).status_code in (429, 503)
    assert counts(used(running, "lab")) == (1, 1, 0, 0, 0)
    gates.open("go")
    until(lambda: used(running, "web")["work_seconds"])
    assert counts(used(running, "web")) == (1, 1, PROMPT, 5, 0)
    assert used(running, "web")["work_seconds"] > 0.15


@pytest.mark.parametrize("split", [False, True])
def test_grpc_calls_count_and_so_does_each_request_on_a_stream(proxy, grpc_worker, channel, split):
    running = proxy(grpc_worker, *KEYS, *["--split-grpc-streams"] * split)
    key, opened = [("authorization", "Bearer w")], channel(running)
    requests = [b"\x0a\x01m\x1a\x01%d" % number for number in range(7)]
    assert list(opened.stream_stream(STREAM_INFER)(iter(requests), metadata=key)) == requests
    echo = opened.unary_unary("/test.Any/Echo")
    echo(b"", metadata=[*key, ("seconds", "0.05")])
    failure_of(echo.future(b"", metadata=[*key, ("status", "INVALID_ARGUMENT")]))
    assert counts(used(running, "web")) == (9, 1, 0, 0, 0)
    assert used(running, "web")["work_seconds"] >= 0.05


def test_jobs_and_the_lines_of_a_batch_count_once_each(with_jobs, llm):
    running = with_jobs("proxy", "--jobs", "--job-route", CHAT, *KEYS, llm().url).running
    jobs = Jobs(running, key="w")
    for body in (ASK, ASK | {"model": "made-up"}):
        jobs.until(jobs.run(body))
    assert counts(used(running, "web")) == (2, 1, PROMPT, 5, 0)
    assert by_model(used(running, "web")) == {"base": 2}
    logged = until(lambda: [line for line in running.stdout if " JOB " in line])[0]
    assert "tenant=web input_tokens=11" in logged

    line = {"method": "POST", "url": CHAT, "body": ASK}
    file = b"\n".join(compact(line | {"custom_id": name}) for name in "abc")
    form = {"files": {"file": ("in.jsonl", file)}, "data": {"purpose": "batch"}}
    uploaded = running.http.post("/v1/files", **form, headers=LAB).json()["id"]
    order = {"input_file_id": uploaded, "endpoint": CHAT, "completion_window": "24h"}
    running.http.post("/v1/batches", json=order, headers=LAB).raise_for_status()
    until(lambda: counts(used(running, "lab")) == (3, 0, 3 * PROMPT, 15, 0))
    assert "tenant=lab" in until(lambda: [each for each in running.stdout if "/files" in each])[0]

    assert running.http.get("/v1/batches/none", headers=LAB).status_code == 404
    assert running.http.post("/jobs/default/run", content=b"{", headers=LAB).status_code == 400
    assert counts(used(running, "lab"), "requests", "errors") == (4, 1)


def test_tei_counts_in_a_header(proxy, llm):
    worker = llm("tei")
    answer = b"HTTP/1.1 200 OK\r\nx-compute-tokens: 42\r\nContent-Length: 7\r\n\r\n[[0.1]]"
    worker.script = lambda call: call.sock.sendall(answer) or True
    running = proxy(worker)
    running.http.post("/embed", json={"inputs": "a"}).raise_for_status()
    assert counts(used(running)) == (1, 0, 42, 0, 0)


APP = """
import snakeline

class Inner:
    @snakeline.api(path="/v1/embeddings")
    def embed(self, input: str):
        return {"usage": {"prompt_tokens": len(input)}, "data": b"}" * 100_000}

    @snakeline.api(path="/v1/chat/completions")
    def chat(self):
        yield {"choices": [b"binary" * 50_000]}
        yield {"choices": [], "usage": {"prompt_tokens": 30, "completion_tokens": 2}}

    @snakeline.api
    def predict(self):
        return {"usage": {"prompt_tokens": 1000}}

def outer(text: str):
    inner = snakeline.connect(pool="inner")
    return len([inner.embed(text), *inner.chat()])
"""


def test_calls_between_pools_are_their_tenants_and_counts_outlast_a_reload(snakeline, tmp_path):
    (tmp_path / "app.py").write_text(APP)
    pools = 'pools.outer = { serve = "app:outer", route = "/" }\n'
    pools += 'pools.inner = { serve = "app:Inner", route = "/inner", strip_route = true }\n'
    (file := tmp_path / "snakeline.toml").write_text(pools + 'tenants.web.keys = ["w"]\n')
    running = snakeline("up", file, cwd=tmp_path)
    running.http.post("/predict", json={"text": "four"}, headers=WEB).raise_for_status()
    file.write_text(file.read_text() + 'tenants.lab.keys = ["l"]\n')
    running.process.send_signal(signal.SIGHUP)
    running.said("reloaded on")
    running.http.post("/inner/predict", json={}, headers=LAB).raise_for_status()
    names = "pool", "requests", "inner_requests", "input_tokens"
    found = [counts(each, *names) for each in used(running, "web")["models"]]
    assert found == [("inner", 2, 2, 34), ("outer", 1, 0, 0)]
    assert counts(used(running, "lab")) == (1, 0, 0, 0, 0)


def test_a_group_adds_up_its_members_and_each_has_its_own_metrics(
    snakeline, valkey, llm, gates, background, tmp_path
):
    (file := tmp_path / "snakeline.toml").write_text(f"""
        state = "{valkey.url}"
        pools.chat = {{ proxy = "{llm().url}", route = "/" }}
        tenants.web = {{ keys = ["w"], max_running = 1 }}
    """)
    first, second = snakeline("up", file), snakeline("up", file)
    first.until_members(2)
    for member in (first, second, second):
        member.http.post(CHAT, json=ASK, headers=WEB).raise_for_status()
    calls = [background(second.http.post, f"{CHAT}?pause=go", json=ASK, headers=WEB) for _ in "abc"]
    until(lambda: counts(used(first, "web"), "running", "waiting") == (1, 2))
    assert counts(used(first, "web")) == (3, 0, 3 * PROMPT, 15, 0)
    assert first.metric("usage_requests_total", tenant="web") == 1
    table = first.command("usage").stdout
    assert "usage of the 2 dispatchers" in table and table.split()[-2:] == ["1/1", "2"]
    gates.open("go")
    assert all(call.result().is_success for call in calls)


def test_a_members_note_is_bounded_and_keeps_each_tenants_totals():
    rows = [Row("ab"[n % 2], "p", f"m{n}", dict.fromkeys(FIELDS, n)) for n in range(100)]
    kept = shortened(rows, 10)
    assert len(kept) == 12 and kept[0].model == "m99"
    assert sum(row.counts["requests"] for row in kept if row.tenant == "a") == sum(range(0, 100, 2))
