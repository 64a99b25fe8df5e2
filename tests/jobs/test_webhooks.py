"""Webhooks, on loopback servers of the test's own."""

import json

import pytest

from snakeline.jobs.webhooks import MOST_AT_ONCE, refusal_for
from tests.support.running import until

ALLOWED = ("hooks.example", "box.example:8443", "[::1]:9000")


@pytest.mark.parametrize(
    ("url", "is_allowed"),
    [
        ("https://hooks.example/done?a=b@c", True),
        ("HTTP://Hooks.Example", True),
        ("https://hooks.example:443/", True),
        ("https://box.example:8443/", True),
        ("http://[::1]:9000/", True),
        ("https://box.example/", False),
        ("https://hooks.example:8443/", False),
        ("http://hooks.example:443/", False),
        ("https://hooks.example.other.example/", False),
        ("https://a.hooks.example/", False),
        ("https://hooks.example@other.example/", False),
        ("https://hooks.example\\@other.example/", False),
        ("https://hooks.example#@other.example/", False),
        ("https://hooks.example/\r\nHost: other.example", False),
        ("https://hooks.example/\n", False),
        ("https://hoo\u212as.example/", False),
        ("ftp://hooks.example/", False),
        ("https://hooks.example/" + "a" * 5000, False),
        (["https://hooks.example/"], False),
    ],
)
def test_the_guard(url, is_allowed):
    assert (refusal_for(url, ALLOWED) is None) == is_allowed


def test_a_webhook_is_tried_again_and_follows_no_redirect(with_jobs, stand_ins):
    hook, elsewhere = stand_ins(2)

    def redirect_once(call):
        hook.script = None
        head = f"HTTP/1.1 307 X\r\nLocation: {elsewhere.url}/\r\nContent-Length: 0\r\n\r\n"
        call.sock.sendall(head.encode())

    hook.script = redirect_once
    jobs = with_jobs("proxy", "--pull", "--webhook-host", hook.name)
    refused = jobs.post("run", json={"input": 1, "webhook": elsewhere.url})
    assert (refused.status_code, refused.headers["Snakeline-Error"]) == (400, "webhook_refused")
    job, worker = jobs.run(webhook=f"{hook.url}/done?key=1"), jobs.worker("a")
    worker.take()
    worker.done(job, "result")
    until(lambda: len(hook.calls) == 2)
    assert (hook.calls[1].target, json.loads(hook.calls[1].body)) == (
        "/done?key=1",
        jobs.status(job),
    )
    assert elsewhere.connections == []


def test_webhooks_survive_a_restart_and_are_checked_again(with_jobs, stand_ins):
    kept, dropped = hooks = stand_ins(2)
    jobs = with_jobs("proxy", "--pull", "--webhook-host", f"{kept.name},{dropped.name}")
    for hook in hooks:
        jobs.post(f"cancel/{jobs.run(webhook=f'{hook.url}/?gate=never')}")
    until(lambda: kept.running and dropped.running)
    jobs.running.process.kill()
    jobs.running.wait()
    with_jobs("proxy", "--pull", "--webhook-host", kept.name).running.said(
        "giving up on the webhook"
    )
    until(lambda: len(kept.calls) == 2)
    assert (json.loads(kept.calls[1].body)["status"], len(dropped.calls)) == ("CANCELLED", 1)


def test_silent_hosts_hold_up_no_other(with_jobs, stand_ins):
    *silent, other = hooks = stand_ins(5)
    jobs = with_jobs("proxy", "--pull", "--webhook-host", ",".join(each.name for each in hooks))
    for hook in silent * (MOST_AT_ONCE + 2):
        jobs.run(webhook=f"{hook.url}/?gate=never")
    jobs.post("purge-queue")
    until(lambda: all(len(hook.calls) >= MOST_AT_ONCE for hook in silent))
    jobs.post(f"cancel/{jobs.run(webhook=other.url)}")
    until(lambda: other.calls)
    # No call to a silent host has had to time out first.
    assert [len(hook.calls) for hook in silent] == [MOST_AT_ONCE] * 4
