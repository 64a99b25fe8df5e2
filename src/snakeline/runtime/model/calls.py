"""Run a call or a batch, and see each caller answered.

This is written as coroutines. For a blocking method they never suspend, and need no event loop.
A result may be a buffer that the model fills again, so whatever of it cannot be written at once is
copied before any more of the model's code runs.
"""

import inspect
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from snakeline.client.context import NOTHING, Serving, serving
from snakeline.client.protocol import ROOM_HEADER
from snakeline.client.values import Buffer, Disclosure
from snakeline.runtime.model import answers, failures, gpu, shared
from snakeline.runtime.model.bodies import arguments_in
from snakeline.runtime.model.method import Method
from snakeline.runtime.model.public import PUBLIC
from snakeline.runtime.model.server import END_OF_STREAM, Exchange, chunk

_END = object()
_ROOM = ROOM_HEADER.lower()


@dataclass(slots=True)
class Call:
    method: Method
    exchange: Exchange
    arguments: dict[str, Any]
    serving: Serving
    is_owner: bool
    """Whether the caller is the program that made the Pool."""
    spare_body: bytearray | None
    """The body as it was sent, if the call may have to be run a second time."""

    @property
    def _accept(self) -> bytes:
        return self.exchange.request.headers.get(b"accept", b"")

    @property
    def _disclosure(self) -> Disclosure:
        return self.method.for_the_owner if self.is_owner else PUBLIC

    async def run(self) -> None:
        serving.set(self.serving)
        answer: list[Buffer] = []
        try:
            if not self.exchange.left:
                result = await _settled(self.method, self.method.invoke(self.arguments))
                if hasattr(result, "__next__") or hasattr(result, "__anext__"):
                    await self._stream(result)
                else:
                    answer = self.success(result)
        except BaseException as error:
            answer = self.failure(error)
        finally:
            serving.set(NOTHING)
            self.finish(answer, wait=not self.method.is_async)

    def read_again(self) -> None:
        """A run that failed may have changed the arguments."""
        assert self.spare_body is not None
        self.exchange.request.body, self.spare_body = self.spare_body, None
        self.arguments = arguments_in(self.exchange, self.method.parameters, self.is_owner)

    def success(self, result: object) -> list[Buffer]:
        lines, body = answers.result(result, self._accept, self._disclosure)
        if self.is_owner and (room := self.exchange.request.headers.get(_ROOM)):
            lines, body = shared.leave_result(room, lines, body)
        return self.exchange.whole(200, lines, body)

    def failure(self, error: BaseException) -> list[Buffer]:
        return self.exchange.whole(*self._report(error).answer)

    def finish(self, answer: list[Buffer], wait: bool) -> None:
        """Without `wait`, a slow reader holds up nobody."""
        self.serving.end()
        if answer and (rest := self.exchange.write(answer, wait)):
            _write_aside(self.exchange, rest, self.exchange.finish)
        else:
            self.exchange.finish()

    async def _stream(self, items: Iterator[Any] | AsyncIterator[Any]) -> None:
        """The head waits for the first item, so that an early error still gets its status."""
        exchange, disclosure = self.exchange, self._disclosure
        exchange.watch_caller()
        try:
            item = await _next_of(items)
            form = answers.stream_form(item, exchange)
            first = chunk(form.item(item, disclosure)) if item is not _END else []
            try:
                await self._write([exchange.start_of_stream(form.header_lines), *first])
                while item is not _END and not exchange.left:
                    if (item := await _next_of(items)) is not _END:
                        await self._write(chunk(form.item(item, disclosure)))
                if form.end:
                    await self._write(chunk([form.end]))
            except BaseException as error:
                await self._write(chunk(form.error(self._report(error).text)))
                if form.cut_off_after_error:
                    exchange.finish(cut_off=True)
            await self._write([END_OF_STREAM])
        finally:
            await _close(items)

    async def _write(self, buffers: list[Buffer]) -> None:
        if rest := self.exchange.write(buffers, wait=not self.method.is_async):
            import asyncio

            loop, written = asyncio.get_running_loop(), asyncio.Event()
            _write_aside(self.exchange, rest, lambda: loop.call_soon_threadsafe(written.set))
            await written.wait()

    def _report(self, error: BaseException) -> answers.Problem:
        request_id = self.serving.request_ids[0]
        was_stopped = self.exchange.left and not issubclass(type(error), Exception)
        if not was_stopped:
            failures.log(f"{self.method.title} failed on request {request_id}:", error)
            gpu.check_after(error)
        return failures.failure(error, request_id, self.exchange)


def _write_aside(exchange: Exchange, buffers: list[Buffer], then: Callable[[], object]) -> None:
    """Each write gets its own thread, since a few slow readers would use up a shared pool."""
    copy = b"".join(buffers)

    def write() -> None:
        exchange.write([copy])
        then()

    try:
        threading.Thread(target=write, name="snakeline-write", daemon=True).start()
    except RuntimeError:  # The process is short of threads.
        write()


async def run_batch(calls: list[Call]) -> None:
    if await _answer_together(calls):
        return
    # Nothing says which item was the bad one, so each gets a run of its own.
    for call in calls:
        try:
            call.read_again()
        except BaseException as error:
            call.finish(call.failure(error), wait=False)
        else:
            await _answer_together([call])


async def _answer_together(calls: list[Call]) -> bool:
    """Return False, and answer none, if the method raised on several."""
    wanted = []
    for call in calls:
        if call.exchange.left:
            call.finish([], wait=False)
        else:
            wanted.append(call)
    if not wanted:
        return True
    method = wanted[0].method
    serving.set(Serving.together([call.serving for call in wanted]))
    columns = {name: [call.arguments[name] for call in wanted] for name in wanted[0].arguments}
    try:
        ready = _one_for_each(await _settled(method, method.invoke(columns)), wanted)
    except BaseException as error:
        if len(wanted) > 1:
            size = len(wanted)
            failures.log(f"{method.title} failed on a batch of {size}, so each runs alone:", error)
            return False
        ready = [wanted[0].failure(error)]
    finally:
        serving.set(NOTHING)
    for call, answer in zip(wanted, ready, strict=True):
        call.finish(answer, wait=False)
    return True


def _one_for_each(results: Any, calls: list[Call]) -> list[list[Buffer]]:
    """The answer to each call."""
    title = calls[0].method.title
    # A tuple or a table may well be of columns, and each caller would get the others' results.
    has_columns = isinstance(results, tuple | Mapping) or hasattr(results, "columns")
    is_no_list = isinstance(results, str | Buffer | set | frozenset)
    if has_columns or is_no_list or not hasattr(results, "__iter__"):
        kind = type(results).__name__
        raise TypeError(f"{title} must return a list with a result for each item, not {kind}")
    is_lazy = not hasattr(results, "__len__")  # Making the next result may change this one.
    ready: list[list[Buffer]] = []
    count = 0
    for count, result in enumerate(results, 1):
        if count <= len(calls):
            answer = _answer_with(result, calls[count - 1])
            ready.append([b"".join(answer)] if is_lazy else answer)
    if count != len(calls):
        raise ValueError(f"{title} returned {count} results for a batch of {len(calls)}")
    return ready


def _answer_with(result: object, call: Call) -> list[Buffer]:
    try:
        return call.failure(result) if isinstance(result, BaseException) else call.success(result)
    except BaseException as error:
        return call.failure(error)


async def _settled(method: Method, result: Any) -> Any:
    """The method is not called in here, where its StopIteration would turn into RuntimeError."""
    return await result if method.is_async and inspect.isawaitable(result) else result


async def _next_of(items: Iterator[Any] | AsyncIterator[Any]) -> Any:
    if isinstance(items, Iterator):
        return next(items, _END)
    import asyncio

    await asyncio.sleep(0)  # A generator that never waits would keep the loop to itself.
    return await anext(items, _END)


async def _close(items: Any) -> None:
    try:
        if hasattr(items, "aclose"):
            await items.aclose()
        elif hasattr(items, "close"):
            items.close()
    except BaseException as error:  # The answer has gone, and a second would reach the next caller.
        failures.log("a generator failed as it was closed:", error)
