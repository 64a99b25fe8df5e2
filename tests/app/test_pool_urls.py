"""A worker's own HTTP clients reach another pool at its URL, for the request that they serve."""

from contextlib import closing, suppress

import httpx
import psutil
import pytest

import snakeline
from tests.support.models import ENV
from tests.support.running import Running, until
from tests.support.standin import StandIn

FILE = """
tenant_key = ["a:high=key-a", "b:low=key-b"]
[pools.app]
serve = "tests.support.models.http_callers:Caller"
route = "/"
env = {{ http_proxy = "{proxy}", no_proxy = "" }}
[pools.llm]
proxy = ["{llm}"]
slots = 4
"""
TRACE = "00-" + "1" * 32 + "-" + "2" * 16 + "-01"


@pytest.fixture(scope="module")
def llm():
    with closing(StandIn()) as started:
        yield started


@pytest.fixture(scope="module")
def web_proxy():
    with closing(StandIn()) as started:
        yield started


@pytest.fixture(scope="module")
def running(tmp_path_factory, llm, web_proxy):
    file = tmp_path_factory.mktemp("urls") / "f.toml"
    file.write_text(FILE.format(llm=llm.url, proxy=web_proxy.url))
    with closing(Running("up", file, env=ENV)) as started:
        started.connect()
        started.said("snakeline: ready on")
        yield started


@pytest.fixture
def a(running):
    return snakeline.connect(running.url, api_key="key-a")


@pytest.fixture
def b(running):
    return snakeline.connect(running.url, api_key="key-b")


def whose(call):
    return [call.header(f"Snakeline-{name}") for name in ("Tenant", "Priority")]


@pytest.mark.parametrize("way", ["httpx", "blocking_httpx", "urllib", "connect"])
def test_the_request_follows_each_client(running, llm, a, b, way):
    headers = {"X-API-Key": "key-b", "X-Request-Id": way, "traceparent": TRACE}
    answer = running.http.post(f"/with_{way}", headers=headers).json()
    assert (answer["worker"], answer["target"].rstrip("?")) == (llm.name, "/v1/x")
    call = llm.calls[-1]
    assert whose(call) == ["b", "low"] and call.body in (b"1", b"{}")
    assert (call.header("traceparent"), call.header("Host")) == (TRACE, "localhost")
    assert [each["pool"] for each in until(lambda: running.story(way)["calls"])] == ["llm"]
    a[f"with_{way}"]()
    assert whose(llm.calls[-1]) == ["a", None]


def test_requests_that_share_a_client_at_once_keep_their_own(llm, a, b, gate, background):
    gates = gate(), gate()
    calls = []
    for remote, held in zip((a, b), gates, strict=True):
        calls.append(background(remote.with_httpx, gate=held.name))
        held.reached()
    for held, call, tenant in zip(gates, calls, "ab", strict=True):
        held.open()
        call.result()
        assert llm.calls[-1].header("Snakeline-Tenant") == tenant


def test_a_calls_own_headers_decide_but_cannot_add_time(running, llm, b):
    b.with_httpx(headers={"snakeline-tenant": "house", "Snakeline-Priority": "high"})
    assert whose(llm.calls[-1]) == ["house", "high"]
    assert b.with_httpx("gate=late", {"Snakeline-Timeout": "50ms"})["code"] == "deadline"
    with suppress(snakeline.Error):  # Either call may be the first to be refused.
        answer = b.options(timeout=0.3).with_httpx("gate=late", {"Snakeline-Timeout": "1h"})
        assert answer["code"] == "deadline"
    running.until_pool("app", running=0)  # Its call to the other pool gave up too.
    llm.gates.open("late")
    running.until_pool("llm", running=0)


def test_a_stream_comes_as_it_is_sent_and_can_be_left(llm, a):
    assert a.first_event() == "data: first"
    until(llm.calls[-1].hung_up_on)


def test_a_cycle_is_refused(a):
    assert a.in_a_cycle() == "pool_cycle"


def test_a_caller_cannot_name_the_pool_to_a_worker_that_fetches_urls(web_proxy, a):
    for host in ("snakeline.invalid", f"{'0' * 32}.snakeline.invalid"):
        assert a.fetch(f"http://{host}/llm/v1/x") == [web_proxy.name] * 2


def test_an_error_does_not_show_the_host_to_the_caller(a):
    with pytest.raises(snakeline.ModelError, match=r"for url 'http://snakeline\.invalid/llm/v1/x"):
        a.failing()


def test_no_port_is_opened_for_it(running, a):
    a.with_httpx()
    main = psutil.Process(running.process.pid)
    sockets = [s for each in (main, *main.children(True)) for s in each.net_connections("tcp")]
    ports = {each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN}
    assert ports == {running.port, httpx.URL(running.admin_url).port}


def test_outside_a_worker_a_call_says_why_it_fails():
    with pytest.raises(snakeline.Error, match="only from a worker"):
        httpx.get(snakeline.connect(pool="llm").url)
