"""Many calls, with their results in order."""

import asyncio
import threading
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from operator import length_hint
from typing import Any

from snakeline.client.calling import Timed
from snakeline.client.errors import Error
from snakeline.client.resending import Resender

# Results that are ready are held while an earlier call is slow, so that no worker idles meanwhile.
READ_AHEAD = 4

_Call = Callable[[], Awaitable[Any]]


def ordered_map(
    prepare: Callable[[tuple[Any, ...]], _Call],
    columns: tuple[Iterable[Any], ...],
    concurrency: Callable[[], int],
    resender: Resender,
    progress: bool,
    return_exceptions: bool,
) -> Iterator[Any]:
    """Closing it, or an error, withdraws the calls that are left."""
    at_once = concurrency()
    room = asyncio.Semaphore(at_once)
    pending: deque[Future[Any]] = deque()
    bar = _progress_bar(min(map(length_hint, columns))) if progress else nullcontext(lambda: None)

    async def one(call: _Call) -> Any:
        try:
            async with room:
                result = await resender.result_of(partial(_whole_result, call))
        except Error as error:
            if not return_exceptions:
                raise
            result = error
        advance()
        return result

    def send(arguments: tuple[Any, ...]) -> Future[Any]:
        try:
            return asyncio.run_coroutine_threadsafe(one(prepare(arguments)), loop)
        except TypeError as error:
            if not return_exceptions:
                raise
            advance()
            return asyncio.run_coroutine_threadsafe(asyncio.sleep(0, error), loop)

    # The calls go on in the background, however long the consumer or the input takes.
    with bar as advance, _loop_in_a_thread() as loop:
        for sent in _with_any_error_last(map(send, zip(*columns, strict=False))):
            pending.append(sent)
            while pending and (pending[0].done() or len(pending) >= READ_AHEAD * at_once):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _with_any_error_last(calls: Iterator[Future[Any]]) -> Iterator[Future[Any]]:
    """If the input fails, the results of the items before that still come first."""
    try:
        yield from calls
    except Exception as error:
        failed: Future[Any] = Future()
        failed.set_exception(error)
        yield failed


async def _whole_result(call: _Call) -> Any:
    return await _whole(await call())


async def _whole(result: Any) -> Any:
    if isinstance(result, Timed):
        return replace(result, value=await _whole(result.value))
    return [item async for item in result] if isinstance(result, AsyncGenerator) else result


@contextmanager
def _loop_in_a_thread() -> Iterator[asyncio.AbstractEventLoop]:
    loop, done = asyncio.new_event_loop(), asyncio.Event()

    def run() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:  # It cancels what is left.
            runner.run(done.wait())

    threading.Thread(target=run, name="snakeline-map", daemon=True).start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(done.set)


@contextmanager
def _progress_bar(total: int) -> Iterator[Callable[[], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(elapsed_when_finished=True))
    # Rich draws in a notebook only with ipywidgets, but a notebook takes a terminal's codes.
    in_notebook = Console().is_jupyter
    console = Console(stderr=True, force_jupyter=False, force_terminal=in_notebook or None)
    with Progress(*columns, console=console, redirect_stdout=False, redirect_stderr=False) as bar:
        task = bar.add_task("", total=total or None)
        yield lambda: bar.advance(task)
