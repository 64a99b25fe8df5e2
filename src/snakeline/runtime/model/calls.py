"""Run a call or a batch, and see each caller answered.

This is written as coroutines. For a blocking method they never suspend, and need no event loop.
"""

import inspect
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from snakeline.client.context import NOTHING, Serving, serving
from snakeline.client.errors import InvalidInput
from snakeline.client.values import Buffer
from snakeline.runtime.model import answers
from snakeline.runtime.model.method import Method
from snakeline.runtime.model.server import END_OF_STREAM, Exchange, chunk
from snakeline.runtime.tracebacks import show_error

_END = object()


@dataclass(slots=True)
class Call:
    method: Method
    exchange: Exchange
    arguments: dict[str, Any]
    serving: Serving

    @property
    def accept(self) -> bytes:
        return self.exchange.request.headers.get(b"accept", b"")

    async def run(self) -> None:
        serving.set(self.serving)
        try:
            if not self.exchange.left:
                result = await _settled(self.method, self.method.invoke(self.arguments))
                if hasattr(result, "__next__") or hasattr(result, "__anext__"):
                    await self._stream(result)
                else:
                    await self.succeed(result)
        except BaseException as error:
            await self.fail(error)
        finally:
            serving.set(NOTHING)
            self.exchange.finish()

    async def succeed(self, result: object) -> None:
        await self._write(self.exchange.whole(200, *answers.result(result, self.accept)))

    async def fail(self, error: BaseException) -> None:
        status, problem = self._report(error)
        await self._write(self.exchange.whole(status, answers.PROBLEM, [problem]))

    async def _stream(self, items: Iterator[Any] | AsyncIterator[Any]) -> None:
        """The head waits for the first item, so that an early error still gets its status."""
        exchange = self.exchange
        exchange.watch_caller()
        try:
            item = await _next_of(items)
            form = answers.stream_form(item, self.accept)
            first = chunk(form.item(item)) if item is not _END else []
            await self._write([exchange.start_of_stream(form.header_lines), *first])
            try:
                while item is not _END and not exchange.left:
                    if (item := await _next_of(items)) is not _END:
                        await self._write(chunk(form.item(item)))
            except BaseException as error:
                await self._write(chunk(form.error(self._report(error)[1])))
                if form.cut_off_after_error:
                    exchange.finish(cut_off=True)
            await self._write([END_OF_STREAM])
        finally:
            await _close(items)

    async def _write(self, buffers: list[Buffer]) -> None:
        if rest := self.exchange.write(buffers, wait=not self.method.is_async):
            import asyncio

            await asyncio.to_thread(self.exchange.write, rest)

    def _report(self, error: BaseException) -> tuple[int, bytes]:
        request_id = self.serving.request_ids[0]
        was_stopped = self.exchange.left and not isinstance(error, Exception)
        if not (was_stopped or isinstance(error, InvalidInput)):
            show_error(f"{self.method.title} failed on request {request_id}:", error)
        return answers.failure(error, request_id)


async def run_batch(calls: list[Call]) -> None:
    try:
        wanted = [call for call in calls if not call.exchange.left]
        if wanted and not await _answer_together(wanted):
            # Nothing says which item was the bad one, so each gets a run of its own.
            for call in wanted:
                await _answer_together([call])
    finally:
        serving.set(NOTHING)
        for call in calls:
            call.exchange.finish()


async def _answer_together(calls: list[Call]) -> bool:
    """Return False, and answer none, if the method raised on several."""
    method = calls[0].method
    ids = tuple(call.serving.request_ids[0] for call in calls)
    deadline = max(call.serving.deadline for call in calls)
    serving.set(calls[0].serving._replace(request_ids=ids, deadline=deadline))
    columns = {name: [call.arguments[name] for call in calls] for name in calls[0].arguments}
    try:
        results = _one_for_each(await _settled(method, method.invoke(columns)), len(calls), method)
    except BaseException as error:
        if len(calls) > 1:
            if not isinstance(error, InvalidInput):
                heading = f"{method.title} failed on a batch of {len(calls)}, so each runs alone:"
                show_error(heading, error)
            return False
        results = [error]
    for call, result in zip(calls, results, strict=True):
        try:
            await (call.fail(result) if isinstance(result, BaseException) else call.succeed(result))
        except Exception as error:
            await call.fail(error)
    return True


def _one_for_each(results: Any, count: int, method: Method) -> list[Any]:
    # A tuple or a table may well be of columns, and each caller would get the others' results.
    has_columns = isinstance(results, tuple | Mapping) or hasattr(results, "columns")
    if has_columns or isinstance(results, str | bytes | set) or not hasattr(results, "__iter__"):
        kind = type(results).__name__
        raise TypeError(
            f"{method.title} must return a list with a result for each item, not {kind}"
        )
    listed = list(results)
    if len(listed) != count:
        raise ValueError(f"{method.title} returned {len(listed)} results for a batch of {count}")
    return listed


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
    except Exception as error:
        show_error("a generator failed as it was closed:", error)
