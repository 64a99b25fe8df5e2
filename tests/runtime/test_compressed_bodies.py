"""A Python model's calls may come compressed."""

import gzip
import json
import signal
import zlib
from pathlib import Path

import httpx
import pytest

from tests.support.running import until

JSON = json.dumps({"text": "é", "times": 2}).encode()
PACKED = gzip.compress(JSON)
MODEL = """
import snakeline

@snakeline.api(batch=4)
def size(text: list[str]) -> list[int]:
    if "bad" in text:
        raise ValueError
    return [len(each) for each in text]
"""


def post(running, body, coding="gzip", kind="application/json", **more):
    headers = {"Content-Encoding": coding, "Content-Type": kind} | more
    return running.http.post("/predict", content=body, headers=headers)


def text(content):
    return gzip.compress(json.dumps({"text": content}).encode())


@pytest.mark.parametrize(
    ("coding", "body"),
    [
        ("gzip", PACKED),
        ("X-GZIP", PACKED),
        ("deflate", zlib.compress(JSON)),
        ("gzip", b"".join(map(gzip.compress, (JSON[:5], b"", JSON[5:], b" " * 2**17)))),
        ("identity", JSON),
    ],
    ids=["gzip", "x-gzip", "deflate", "members", "identity"],
)
def test_json(typed, coding, body):
    assert post(typed, body, coding).json() == "éé"


def test_a_form(typed):
    form = httpx.Request("POST", "/", files={"text": (None, "a"), "times": (None, "3")})
    assert (
        post(typed, gzip.compress(form.read()), kind=form.headers["Content-Type"]).json() == "aaa"
    )


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (JSON, "not valid gzip"),
        (PACKED[:-1], "cut short"),
        (PACKED[:-8] + bytes(8), "not valid gzip"),
        (PACKED + b"junk", "not valid gzip"),
    ],
    ids=["plain", "short", "checksum", "junk"],
)
def test_a_corrupt_body(typed, body, words):
    answer = post(typed, body)
    assert answer.status_code == 400 and words in answer.json()["detail"]


@pytest.mark.parametrize("coding", ["br", "gzip, gzip"])
def test_an_unknown_coding(typed, coding):
    answer = post(typed, PACKED, coding)
    assert answer.status_code == 415 and coding in answer.json()["detail"]
    assert answer.headers["Accept-Encoding"] == "gzip, deflate"


def test_the_limit_holds_in_batches_and_follows_a_reload(snakeline, background, tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    settings = tmp_path / "snakeline.toml"
    pool = '[pools.default]\nserve = "model:size"\n'
    settings.write_text(f'body_limit = "1KiB"\n{pool}')
    running = snakeline("up", cwd=tmp_path)
    most = 1024 - len('{"text": ""}')

    # The batch fails, so its other item is read and run a second time.
    running.admin.post("/drain", json={"worker": "worker-0"}).raise_for_status()
    forged = {"Snakeline-Body-Limit": "9999"}
    texts = ("a" * most, "a" * (most + 1), "bad")
    calls = [background(post, running, text(each), **forged) for each in texts]
    running.until_pool(waiting=3)
    running.admin.post("/resume", json={"worker": "worker-0"})
    fits, over, bad = (each.result() for each in calls)
    assert (fits.json(), over.status_code, bad.status_code) == (most, 413, 500)
    assert "1KiB (--body-limit)" in over.json()["detail"]

    settings.write_text(f'body_limit = "64MiB"\n{pool}')
    running.process.send_signal(signal.SIGHUP)
    until(lambda: post(running, text("a" * 2000)).status_code == 200)

    def peak():
        with Path(f"/proc/{running.workers()['worker-0']['pid']}/status").open() as status:
            return next(int(line.split()[1]) * 1024 for line in status if "VmHWM" in line)

    before = peak()
    assert post(running, gzip.compress(bytes(2**20)) * 1024).status_code == 413
    assert peak() - before < 2**24
