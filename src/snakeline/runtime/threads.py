"""Make a request follow into the threads of the user's own code, as it does into tasks.

Python copies no context into a thread. A call made from one would lose its tenant and priority.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from snakeline.client.serving import NOTHING, Serving, current, serving


def follow_into_threads() -> None:
    """Call this once, in a worker."""
    start, submit = threading.Thread.start, ThreadPoolExecutor.submit

    def start_in_the_request(thread: threading.Thread) -> None:
        if (request := current()) is not NOTHING:
            # The thread may live on and work for others, so it keeps nothing of this request.
            lent = request.followed_by(NOTHING)
            vars(thread)["run"] = partial(_run_thread, lent, thread, thread.run)
        start(thread)

    def submit_in_the_request(
        executor: ThreadPoolExecutor, work: Callable[..., Any], /, *arguments: Any, **keywords: Any
    ) -> Future[Any]:
        if (request := current()) is not NOTHING:
            # Work that is left to the background is still the tenant's, but has no deadline.
            request = request.followed_by(request.afterwards or request.without_deadline())
        return submit(executor, _run_as, request, work, *arguments, **keywords)

    threading.Thread.start = start_in_the_request  # type: ignore[assignment]
    ThreadPoolExecutor.submit = submit_in_the_request  # type: ignore[assignment]


def _run_thread(request: Serving, thread: threading.Thread, run: Callable[[], None]) -> None:
    del vars(thread)["run"]  # This breaks the thread's reference cycle.
    _run_as(request, run)


def _run_as(request: Serving, work: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    token = serving.set(request)
    try:
        return work(*arguments, **keywords)
    finally:
        serving.reset(token)
