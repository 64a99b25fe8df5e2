"""nghttp2's own clients."""

import subprocess

import pytest

from tests.support.raw_http2 import message
from tests.support.standin import pattern

pytestmark = pytest.mark.usefixtures("each_engine")

GRPC = ("-H", "content-type: application/grpc", "-H", "te: trailers")


def test_nghttp(snakeline, worker, grpc_worker, tmp_path):
    running = snakeline("proxy", f"{worker.url}?grpc={grpc_worker.port}")
    small_windows = ("-w", "12", "-W", "14", "--padding", "200")
    fetch = ["nghttp", *small_windows, f"{running.url}/work?size=2000000"]
    assert subprocess.check_output(fetch) == pattern(2_000_000)
    (tmp_path / "call").write_bytes(message(pattern(3_000_000)))
    call = [
        "nghttp",
        *small_windows,
        *GRPC,
        "-d",
        tmp_path / "call",
        f"{running.url}/test.Any/Echo",
    ]
    assert subprocess.check_output(call) == message(pattern(3_000_000))


@pytest.mark.parametrize("kind", ["http", "grpc"])
def test_h2load(snakeline, worker, grpc_worker, tmp_path, kind):
    running = snakeline("proxy", "--slots", 4, f"{worker.url}?grpc={grpc_worker.port}")
    (tmp_path / "call").write_bytes(message(b"hello"))
    load = ["h2load", "-n", "3000", "-c", "4", "-m", "200", "-d", tmp_path / "call"]
    output = subprocess.check_output(
        [*load, *(GRPC if kind == "grpc" else ()), f"{running.url}/test.Any/Echo"], text=True
    )
    assert "3000 succeeded, 0 failed, 0 errored" in output and "3000 2xx" in output
    assert len((grpc_worker if kind == "grpc" else worker).calls) == 3000
