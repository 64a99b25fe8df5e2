"""Send each line as a request of low priority, to a snakeline that takes no jobs."""

import queue
import threading
import time
from collections.abc import Callable

import httpx
import msgspec

from snakeline.cli.batch.lines import Input, Line
from snakeline.cli.batch.results import Response, Result, Results
from snakeline.cli.batch.server import Server
from snakeline.core.text import inert

WHEN_STOPPED = "the results so far are kept"
AT_ONCE = 64
_HEADERS = {"Content-Type": "application/json", "Snakeline-Priority": "low"}
_WAITED_IN_VAIN = ("queue_full", "queue_timeout", "too_many_waiting")
_STOPS_ALL = ("unauthorized", "forbidden", "no_route", "no_worker")


def run(given: Input, results: Results, server: Server, show: Callable[[int], None]) -> None:
    answers: queue.SimpleQueue[Result | Exception] = queue.SimpleQueue()
    done, under_way = len(results.succeeded), 0

    def send(line: Line) -> None:
        try:
            answers.put(_result_of(line, _post(server, given, line)))
        except Exception as error:
            answers.put(error)

    lines = (line for line in given if line.custom_id not in results.succeeded)
    while True:
        while under_way < AT_ONCE and (line := next(lines, None)) is not None:
            # An interrupted command must not wait for the answers, as it would with an executor.
            threading.Thread(target=send, args=(line,), daemon=True).start()
            under_way += 1
        if not under_way:
            return
        if isinstance(answer := answers.get(), Exception):
            raise answer
        results.add(answer)
        done, under_way = done + 1, under_way - 1
        show(done)


def _post(server: Server, given: Input, line: Line) -> httpx.Response:
    while True:
        answer = server.call("POST", line.url, content=line.body, headers=_HEADERS)
        error = answer.headers.get("Snakeline-Error")
        if error in _STOPS_ALL:
            raise given.fault(line.number, inert(answer.json()["detail"]))
        if error not in _WAITED_IN_VAIN:
            return answer
        time.sleep(float(answer.headers.get("Retry-After", 1)))


def _result_of(line: Line, answer: httpx.Response) -> Result:
    try:
        # In JSON, a line break can only be a space between values.
        body = bytes(msgspec.json.decode(answer.content, type=msgspec.Raw))
        body = body.replace(b"\n", b" ").replace(b"\r", b" ")
    except msgspec.DecodeError:
        is_text = answer.headers.get("Content-Type", "").startswith("text/") or answer.is_error
        body = msgspec.json.encode(answer.text if is_text else answer.content)
    response = Response(answer.status_code, answer.headers.get("X-Request-Id"), msgspec.Raw(body))
    return Result("", line.custom_id, response)
