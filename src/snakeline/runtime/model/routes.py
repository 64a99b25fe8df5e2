"""What a model's worker answers, and to what."""

import json
from functools import cached_property, partial
from hmac import compare_digest

from snakeline import docs_page
from snakeline.client.context import Serving
from snakeline.client.protocol import NEAR_JSON, OWNER_HEADER, READY_ROUTE, SHARED, VALUE
from snakeline.runtime.loop import WorkerLoop
from snakeline.runtime.model import answers, failures, shared
from snakeline.runtime.model.batches import Batches
from snakeline.runtime.model.bodies import arguments_in, spare_body
from snakeline.runtime.model.calls import Call, run_batch
from snakeline.runtime.model.compression import inflate_body
from snakeline.runtime.model.method import Method
from snakeline.runtime.model.repository import Repository
from snakeline.runtime.model.runners import LoneThread, Threads
from snakeline.runtime.model.server import Exchange, Loan
from snakeline.runtime.paths import HEALTH_ROUTES

_OWNER = OWNER_HEADER.lower().encode()
_HEALTH_ROUTES = [route.encode() for route in HEALTH_ROUTES]


class Routes:
    def __init__(
        self,
        name: str,
        about: str | None,
        runners: dict[Method, Threads | WorkerLoop],
        repository: Repository | None,
        owner_key: str,
    ) -> None:
        self._owner_key = owner_key.encode()
        self._repository = repository
        self._name = name
        self._about = about
        self._runners = runners
        self._methods = {route.encode(): method for method in runners for route in method.routes}
        self._batches = Batches()
        self._lone_threads = {
            path: runner
            for path, method in self._methods.items()
            if isinstance(runner := runners[method], LoneThread) and not method.batch
        }

    def handle(self, exchange: Exchange) -> None:
        if exchange.is_alone and self._is_plain(exchange):
            thread = self._lone_threads[exchange.path]
            thread.submit(partial(self._attend, thread, exchange.lend(), exchange))
            return
        method = self._methods.get(exchange.path)
        call = None
        if method is not None and exchange.method == b"POST":
            call = self._read_call(method, exchange)
        elif not (self._repository and self._repository.answer(exchange)):
            self._answer_without_the_model(exchange, method)
        if method is None:
            return
        runner = self._runners[method]
        header = exchange.request.headers.get(b"snakeline-batch")
        calls = self._batches.add(header, call) if header else [call] if call else []
        if method.batch:
            # A batch is too large only if the model's code changed after another worker loaded it.
            for start in range(0, len(calls), method.batch):
                runner.submit(partial(run_batch, calls[start : start + method.batch]), None)
        else:
            for call in calls:
                runner.submit(call.run, call.exchange)

    def _is_plain(self, exchange: Exchange) -> bool:
        """Whether it is a single call for the model's only thread."""
        return (
            exchange.path in self._lone_threads
            and exchange.method == b"POST"
            and b"snakeline-batch" not in exchange.request.headers
        )

    async def _attend(self, thread: LoneThread, loan: Loan, exchange: Exchange | None) -> None:
        """Run a connection's plain calls as they come. Changing threads costs more than a call."""
        try:
            while exchange is not None:
                if call := self._read_call(self._methods[exchange.path], exchange):
                    await call.run()
                del call  # Its arguments may be large.
                is_next = not loan.ended.is_set() and thread.wait_for(loan.descriptor)
                exchange = loan.take(self._is_plain) if is_next else None
        finally:
            loan.ended.set()

    def _read_call(self, method: Method, exchange: Exchange) -> Call | None:
        """None if it has been refused."""
        headers = exchange.request.headers
        serving = Serving.request_with(headers)
        is_owner = _OWNER in headers and compare_digest(headers[_OWNER], self._owner_key)
        has_company = method.batch and not headers.get(b"snakeline-batch", b"/1").endswith(b"/1")
        try:
            kind = headers.get(b"content-type")
            if kind == NEAR_JSON or (
                kind == SHARED and not (is_owner and shared.fetch_body(exchange.request))
            ):
                advice = f"send these arguments as {VALUE.decode()}"
                exchange.answer(*answers.problem(exchange, 415, "wrong_type", advice).answer)
                return None
            if b"content-encoding" in headers and (refusal := inflate_body(exchange)):
                exchange.answer(*refusal.answer)
                return None
            spare = spare_body(exchange.request) if has_company else None
            arguments = arguments_in(exchange, method.parameters, is_owner)
            return Call(method, exchange, arguments, serving, is_owner, spare)
        except BaseException as error:  # The user's own validators may raise anything.
            request_id = serving.request_ids[0]
            failures.log(f"the arguments of request {request_id} could not be checked:", error)
            exchange.answer(*failures.failure(error, request_id, exchange).answer)
            return None

    def _answer_without_the_model(self, exchange: Exchange, method: Method | None) -> None:
        path = exchange.path if exchange.method in (b"GET", b"HEAD") else None
        if path == READY_ROUTE.encode():
            exchange.answer(200, answers.JSON, [self._description])
        elif path in _HEALTH_ROUTES:
            exchange.answer(200, answers.JSON, [b'{"status":"ok"}'])
        elif path == b"/openapi.json":
            exchange.answer(200, answers.JSON, [self._openapi])
        elif path in (b"/", b"/docs"):
            content_type = b"Content-Type: %b\r\n" % docs_page.CONTENT_TYPE
            exchange.answer(200, content_type, [docs_page.page()])
        elif method is not None:
            problem = answers.problem(
                exchange, 405, "wrong_method", f"call {method.path} with POST"
            )
            exchange.answer(405, problem.header_lines + b"Allow: OPTIONS, POST\r\n", [problem.text])
        else:
            served = ", ".join(f"POST {each.path}" for each in self._runners)
            advice = f"{self._name} serves only {served}"
            if exchange.path.endswith(tuple(self._methods)):
                advice += "; if the pool has a route, give it strip_route = true"
            exchange.answer(*answers.problem(exchange, 404, "no_route", advice).answer)

    @cached_property
    def _description(self) -> bytes:
        methods = {
            each.routes[0]: {
                "batch": each.batch,
                "is_async": each.is_async,
                "also": each.routes[1:],
            }
            for each in self._runners
        }
        return json.dumps({"name": self._name, "methods": methods}).encode()

    @cached_property
    def _openapi(self) -> bytes:
        from snakeline.runtime.model.openapi import describe

        return describe(self._name, self._about, list(self._runners))
