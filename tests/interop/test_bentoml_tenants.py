"""A tenant and priority follow a real BentoML service's calls to its dependencies."""

from tests.support.tenants import key, tenant

SERVICE = """
import bentoml

@bentoml.service(workers=1)
class Inner:
    @bentoml.api
    def who(self, ctx: bentoml.Context) -> str:
        headers = ctx.request.headers
        return f"{headers.get('snakeline-tenant')}/{headers.get('snakeline-priority')}"

@bentoml.service(workers=1)
class Outer:
    inner = bentoml.depends(Inner)

    @bentoml.api
    def blocking(self, items: list[int]) -> list[str]:
        return [self.inner.who()]

    @bentoml.api
    async def awaited(self, items: list[int]) -> list[str]:
        return [await self.inner.to_async.who()]

    @bentoml.api(batchable=True, max_batch_size=2)
    def batched(self, items: list[int]) -> list[str]:
        return [self.inner.who()] * len(items)
"""


def test_they_follow_from_each_kind_of_api(snakeline, tmp_path, bentoml_env):
    (tmp_path / "tenants.py").write_text(SERVICE)
    keys = ("--tenant-key", "a=key-a", "--tenant-key", "b:low=key-b")
    running = snakeline("serve", "tenants:Outer", *keys, cwd=tmp_path, env=bentoml_env)
    for route in ("/blocking", "/awaited", "/batched"):
        for secret, seen in (("key-b", "b/low"), ("key-a", "a/None")) * 2:
            answer = running.http.post(route, json={"items": [1, 2, 3]}, headers=key(secret))
            assert set(answer.json()) == {seen}, route
    pools = running.admin.get("/usage").json()["tenants"]["a"]["models"]
    assert (pools[0]["requests"], pools[0]["inner_requests"]) == (6, 0)
    assert pools[1]["requests"] == pools[1]["inner_requests"] >= 6


def test_a_tenant_at_its_limit_reaches_the_dependencies(snakeline, tmp_path, bentoml_env):
    (tmp_path / "tenants.py").write_text(SERVICE)
    text = tenant("a", max_running=1, pools=["p"]) + '[pools.p]\nserve = "tenants:Outer"\n'
    (file := tmp_path / "snakeline.toml").write_text(text)
    running = snakeline("up", file, env=bentoml_env)
    for route in ("/blocking", "/awaited", "/batched"):
        assert running.http.post(route, json={"items": [1]}, headers=key("a")).json() == ["a/None"]
