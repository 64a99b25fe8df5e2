"""No call changes another's result, and no error ends a worker."""

import asyncio
import json
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from tempfile import TemporaryDirectory

import numpy as np
import pytest

import snakeline
from snakeline.client.protocol import VALUE
from tests.support import models
from tests.support.models.faults import SIZE
from tests.support.running import Running, clean_env, until

FAULTY = "tests.support.models.faults:Faulty"


@pytest.fixture(scope="module")
def running():
    with closing(Running("serve", FAULTY, env=models.ENV)) as started:
        started.connect()
        started.said("snakeline: ready on")
        yield started
        assert started.workers()["worker-0"]["restarts"] == 0


@pytest.fixture
def remote(running):
    return snakeline.connect(running.url)


@pytest.fixture
def together(running, remote, gate, background):
    """Makes the calls one batch, and returns their futures."""

    def send(method, *items):
        held = gate()
        background(remote, held.name)
        held.reached()
        calls = [background(remote[method], *item) for item in items]
        running.until_pool(waiting=len(calls))
        held.open()
        return calls

    return send


def test_each_run_gets_the_arguments_as_they_were_sent(together):
    sizes = (2, 3, 2)
    calls = together("scale", *((np.full(n, 255.0), {"runs": []}, {"words": []}) for n in sizes))
    for call, size in zip(calls, sizes, strict=True):
        array, *others = call.result()
        assert (array.tolist(), others) == ([1.0] * size, [{"runs": [1]}, {"words": ["seen"]}])


@pytest.mark.parametrize("how", ["validator", "raised", "returned", "wordless", "result"])
def test_no_fault_of_an_item_reaches_the_others(together, how):
    first, bad, last = together("odd", ["a"], [how], ["b"])
    assert (first.result(), last.result()) == ("a", "b")
    assert bad.exception().status == (422 if how == "wordless" else 500)


@pytest.mark.parametrize("method", ["lazily", "large"])
def test_results_of_a_batch_may_share_a_buffer(together, method):
    calls = together(method, [0], [1], [2])
    assert [set(np.unique(call.result())) for call in calls] == [{0}, {1}, {2}]


def test_a_caller_may_change_an_array_once_its_call_has_begun(remote):
    async def call():
        array = np.ones(3 * SIZE, np.uint8)
        task = asyncio.create_task(remote.seen.acall(array))
        await asyncio.sleep(0)
        array[:] = 2
        return await task

    assert asyncio.run(call()) == (1, 1)


def test_any_fields_give_422(running):
    answers = [running.http.post("/refuse", json={"how": how}) for how in ("exception", "odd", "")]
    assert [each.status_code for each in answers] == [422] * 3
    assert [json.loads(each.text, parse_constant=pytest.fail)["fields"] for each in answers] == [
        {"age": "too old"},
        {"('a', 1)": "nan", "b": "[[...]]", "c": "Unprintable", "d": ["as", "it is"]},
        {},
    ]


def test_a_task_cannot_end_the_worker_under_other_calls(remote):
    with pytest.raises(snakeline.ModelError, match="SystemExit"):
        remote.exit_in_a_task()
    assert remote.seen(np.ones(1)) == (1, 1)


@pytest.fixture(scope="module")
def ask():
    """Sends a request straight to a worker, on a connection of its own."""
    with ExitStack() as stack:
        path = stack.enter_context(TemporaryDirectory()) + "/socket"
        command = [sys.executable, "-m", "snakeline.runtime.python_worker", FAULTY, path, "1"]
        stack.callback(
            stack.enter_context(subprocess.Popen(command, env=clean_env(models.ENV))).kill
        )

        def send(method, body, batch=None, connection=None):
            if connection is None:
                connection = stack.enter_context(closing(HTTPConnection("worker")))
                connection.sock = socket.socket(socket.AF_UNIX)
                until(lambda: connection.sock.connect_ex(path) == 0)
                connection.sock.settimeout(30)
            headers = {"Accept": VALUE} | ({"Snakeline-Batch": batch} if batch else {})
            connection.request("POST", f"/{method}", body, headers)
            return connection

        yield send


@pytest.mark.parametrize("form", ["array", "bytearray", "view", "file"])
@pytest.mark.parametrize("method", ["fill", "frames"])
def test_an_async_model_may_fill_one_buffer_for_all(ask, method, form):
    """Each answer is still unread when the next call fills the buffer."""
    begun = [ask(method, json.dumps({"number": n, "form": form})).getresponse() for n in (1, 2)]
    assert [each.read().count(n) >= SIZE for n, each in enumerate(begun, 1)] == [True, True]


def test_a_reader_that_is_slow_or_gone_holds_up_no_other(ask):
    slow, other_slow, gone, unreadable = (
        ask("large", body, "1/5") for body in [b'{"number": 1}'] * 3 + [b"{\xff"]
    )
    gone.close()
    prompt = ask("large", b'{"number": 1}', "1/5")
    assert unreadable.getresponse().status == 422
    assert prompt.getresponse().read().count(1) >= SIZE
    assert ask("large", b'{"number": 2}').getresponse().read().count(2) >= SIZE
    assert [each.getresponse().read().count(1) >= SIZE for each in (other_slow, slow)] == [True] * 2


def test_a_stream_that_fails_to_close_sends_nothing_to_the_next_caller(ask):
    connection = ask("badly_closed", b"{}")
    assert connection.getresponse().read() == b""
    assert ask("odd", b'{"how": "a"}', connection=connection).getresponse().status == 200
