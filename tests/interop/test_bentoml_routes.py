"""A BentoML service under strip_route."""

SERVICE = """
import bentoml
from fastapi import FastAPI

app = FastAPI()

@app.get("/items/")
def items():
    return 1

@bentoml.service
@bentoml.asgi_app(app, path="/web")
class Service: ...
"""
POOL = '[pools.b]\nserve = "service:Service"\nroute = "/b"\nstrip_route = true\n'


def test_redirects_and_a_mounted_apps_docs_stay_under_the_route(snakeline, tmp_path):
    (tmp_path / "service.py").write_text(SERVICE)
    (tmp_path / "snakeline.toml").write_text(POOL)
    env = {"BENTOML_DO_NOT_TRACK": "true", "BENTOML_HOME": str(tmp_path / "home")}
    get = snakeline("up", cwd=tmp_path, env=env).http.get
    assert get("/b/web/items", follow_redirects=True).json() == 1
    assert "'/b/web/openapi.json'" in get("/b/web/docs").text
    assert 'endpoint="/readyz"' in get("/b/metrics").text
