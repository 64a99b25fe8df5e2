"""A tenant's key is kept off the routes that change a server's state."""

from contextlib import closing

import grpc
import pytest

from tests.support.grpc_standin import GrpcStandIn, failure_of
from tests.support.raw import post
from tests.support.repository import RepositoryStandIn
from tests.support.running import Running, until
from tests.support.standin import Gates, StandIn

OWN_MODEL = """
import snakeline

class Own:
    @snakeline.api
    def sleep(self) -> str:
        return "slept"

    @snakeline.api
    def flush_cache(self) -> str:
        return "flushed"

async def app(scope, receive, send):
    if scope["type"] == "http":
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body"})
"""
SETTINGS = """
api_key = ["operator"]
tenant_key = ["a=tenant"]

[pools.llm]
proxy = ["{llm.url}?grpc={grpc.port}"]
route = "/"
bypass = ["/sleep", "/v2/*"]

[pools.stripped]
proxy = ["{stripped.url}"]
route = "/team"
strip_route = true

[pools.unknown]
proxy = ["{unknown.url}"]
host = "unknown"
health = "tcp"

[pools.app]
proxy = ["{app.url}"]
host = "app"

[pools.placed]
proxy = ["{placed.url}"]
host = "placed"
models_per_worker = 2

[pools.python]
serve = "own:Own"
host = "python"

[pools.asgi]
serve = "own:app"
host = "asgi"
"""


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    directory, gates = tmp_path_factory.mktemp("routes"), Gates()
    workers = {name: StandIn() for name in ("llm", "stripped", "unknown", "app")}
    workers |= {"grpc": GrpcStandIn(gates), "placed": RepositoryStandIn(gates, {"m"})}
    workers["llm"].health["/v1/models"] = workers["stripped"].health["/v1/models"] = 401
    workers["stripped"].calls = workers["llm"].calls
    (directory / "own.py").write_text(OWN_MODEL)
    (directory / "snakeline.toml").write_text(SETTINGS.format(**workers))
    with closing(Running("up", cwd=directory)) as started:
        started.connect()
        started.said("snakeline: ready on")
        until(
            lambda: all(
                w["state"] == "ready" for p in started.status()["pools"] for w in p["workers"]
            )
        )
        started.llm, started.placed = workers["llm"], workers["placed"]
        yield started
    for worker in workers.values():
        worker.close()


@pytest.fixture
def ask(running, raw):
    def ask_(line, key="tenant", host="llm", more=""):
        head = f"{line} HTTP/1.1\r\nHost: {host}\r\nX-API-Key: {key}\r\n{more}\r\n"
        return raw(running, head.encode()).answer()

    return ask_


def lines(text):
    """Each line is a method and its paths."""
    rows = (row.split() for row in text.strip().splitlines())
    return [f"{method} {path}" for method, *paths in rows for path in paths]


THE_OPERATORS = lines("""
    POST /v2/repository/models/m/load /v2/repository/models/m/unload /v2/logging /v2/trace/setting
    POST /v2/repository/r/models/m/unload /v2/models/m/versions/1/trace/setting
    POST /v2/cudasharedmemory/region/r/register /v2/systemsharedmemory/unregister
    POST /sleep?level=2 /wake_up /pause /v1/load_lora_adapter /reset_prefix_cache /collective_rpc
    POST /update_weights /start_weight_update /abort_requests /start_profile /scale_elastic_ep
    POST /update_weights_from_disk /abort_request /unload_lora_adapter /pause_generation
    GET /flush_cache /release_memory_occupation /slow_down /configure_logging /close_session
    PUT /set_internal_state /hicache/storage-backend
    POST /props /lora-adapters /slots/0?action=erase /models/unload /v1/chat/completions/control
    GET /slots /v1/stream?conv_id=1 /server_info /get_server_info /get_server_args
    POST /api/pull /api/create /api/copy /api/push /api/blobs/sha256:00
    DELETE /api/delete /v1/stream /models
""")
OTHER_SPELLINGS = lines("""
    POST /%73leep /%u0073leep //sleep /sleep/ /sleep// /x/../sleep /sleep/. /sleep/x/%2e%2e
    POST /sleep%0A /sleep%00x /sleep;x /sleep#x http://llm/sleep /prefix/sleep /team/sleep
    POST /v1/models/../../sleep /sleep#/v1/models/ /api//pull /api/./pull /api%2Fpull
    POST /v2/repository/../models/m/unload /v2/repository/models/a%2Fb/unload
    POST /v2//repository/models/m/%75nload /team/v2/repository/models/m/unload
""")
ANYONES = lines("""
    POST /v1/chat/completions /generate /api/generate /api/chat /api/show /v2/repository/index
    POST /v2/models/sleep/infer /v2/models/slots/infer /v2/models/a%20b/infer /sleeping /a/asleep
    POST /work?next=/sleep /v1/responses/resp_1/cancel /team/v1/completions
    GET /props /lora-adapters /models /v1/models/org/pause /v2/models/slots /v2/logging /api/tags
    GET /v2/models/m/trace/setting /is_sleeping
""")


@pytest.mark.parametrize("line", THE_OPERATORS + OTHER_SPELLINGS)
def test_only_the_operator_reaches_it(running, ask, line):
    running.llm.calls.clear()
    refusal = ask(line)
    assert (refusal.status, refusal.header("Snakeline-Error")) == (403, "forbidden")
    assert not running.llm.calls
    assert ask(line, key="operator").status == 200


@pytest.mark.parametrize("line", ANYONES)
def test_a_tenant_may_work_and_look(ask, line):
    assert ask(line).status == 200


def test_a_websocket_is_no_way_round(ask):
    upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: a2V5\r\n"
    assert ask("GET /flush_cache", more=upgrade).status == 403


def test_it_is_refused_before_its_body_is_sent(running, raw):
    headers = "X-API-Key: tenant\r\nExpect: 100-continue\r\n"
    upload = raw(running, post("/api/blobs/sha256:00", b"x" * 1000, headers)[:-1000])
    assert upload.read_until(b"\r\n").startswith(b"HTTP/1.1 403")


def test_a_users_own_routes_may_have_such_names(ask):
    assert ask("POST /sleep", host="python").json() == "slept"
    assert ask("POST /flush_cache", host="python").json() == "flushed"
    assert ask("POST /v2/repository/models/m/unload", host="python").status == 403
    assert ask("POST /sleep", host="app").status == 200
    assert ask("POST /sleep", host="unknown").status == 403


def test_an_asgi_app_may_be_an_llm_servers(ask):
    assert ask("POST /v1/load_lora_adapter", host="asgi").status == 403
    assert ask("POST /v1/load_lora_adapter", host="asgi", key="operator").status == 200
    assert ask("POST /resume", host="asgi").status == 200


def test_under_placement_a_tenant_loads_a_model_only_by_using_it(running, ask):
    assert ask("POST /v2/repository/models/m/load", host="placed").status == 403
    assert ask("POST /v2/models/m/infer", host="placed").status == 200
    assert ask("POST /v2/repository/models/m/unload", host="placed").status == 403
    assert running.placed.moves == [("load", "m")]


@pytest.mark.parametrize(
    "method",
    [
        "/inference.GRPCInferenceService/RepositoryModelUnload",
        "/inference.GRPCInferenceService/TraceSetting",
        "/inference.GRPCInferenceService/LogSettings",
        "/inference.GRPCInferenceService/SystemSharedMemoryUnregister",
        "/inference.model_repository.ModelRepositoryService/RepositoryModelLoad",
        "/vllm.Control/Sleep",
        "/vllm.grpc.engine.VllmEngine/Abort",
    ],
)
def test_over_grpc_it_is_permission_denied(running, channel, method):
    def code(key):
        call = channel(running).unary_unary(method)
        return failure_of(call.future(b"", metadata=[("x-api-key", key)]))[0]

    assert code("tenant") is grpc.StatusCode.PERMISSION_DENIED
    assert code("operator") is grpc.StatusCode.UNIMPLEMENTED  # The stand-in's own answer.
