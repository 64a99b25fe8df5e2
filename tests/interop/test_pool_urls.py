"""OpenAI's and Anthropic's clients, requests and aiohttp, in a worker that calls another pool."""

import json

from snakeline import connect
from tests.support.jobs import answering

FILE = """
tenant_key = ["a=key-a", "b=key-b"]
[pools.app]
serve = "sdk_callers:Caller"
route = "/"
env = {{ http_proxy = "{proxy}", no_proxy = "" }}
[pools.llm]
proxy = ["{llm}"]
on_disconnect = "cancel"
"""


def test_each_call_is_for_the_request_that_made_it(snakeline, stand_ins, services):
    llm, web_proxy = stand_ins(2)
    llm.script = answering(b"application/json", b"{}")
    (services / "f.toml").write_text(FILE.format(llm=llm.url, proxy=web_proxy.url))
    running = snakeline("up", services / "f.toml")
    for tenant in "ab":
        remote = connect(running.url, api_key=f"key-{tenant}")
        for method, library in (("blocking", "/requests"), ("awaited", "/aiohttp")):
            llm.calls.clear()
            remote.options(request_id=tenant + method, timeout=50)[method]()
            targets = [call.target for call in llm.calls]
            assert targets == ["/v1/chat/completions", "/v1/messages", library]
            for call in llm.calls:
                assert call.header("Snakeline-Tenant") == tenant
                assert call.header("X-Request-Id") == tenant + method
                assert 0 < int(call.header("Snakeline-Timeout").removesuffix("ms")) <= 50_000
                assert json.loads(call.body)["model"] == "m"
    assert not web_proxy.calls
