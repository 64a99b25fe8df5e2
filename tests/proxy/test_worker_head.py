"""Ollama is sent its own address in place of a Host that it would refuse."""

import pytest

from snakeline.proxy.worker_head import _ollama_takes


@pytest.mark.parametrize(
    "host", ["localhost", "127.0.0.2:80", "[::1]", "0.0.0.0", "[::]", "172.31.0.1", "[fd00::1]:80"]
)
def test_a_local_host_is_kept(host):
    assert _ollama_takes(host.encode())


@pytest.mark.parametrize("host", ["169.254.1.1", "198.18.0.1", "[fe80::1]", "192.0.2.1", "a.test"])
def test_any_other_is_replaced(host):
    assert not _ollama_takes(host.encode())
