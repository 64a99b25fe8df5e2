"""See a call to a job route answered, whatever goes wrong."""

import logging
from collections.abc import Coroutine
from typing import Any

from snakeline.jobs.api.call import Call, Refusal
from snakeline.jobs.queue import JobQueue
from snakeline.jobs.store import StoreError, TooManyJobs
from snakeline.tasks import BackgroundTasks
from snakeline.wire.problem import Problem

log = logging.getLogger("snakeline")

Serving = Coroutine[Any, Any, None]

_tasks = BackgroundTasks()


def serve_in_background(call: Call, queue: JobQueue, serving: Serving) -> None:
    _tasks.spawn(_answer(call, queue, serving))


async def _answer(call: Call, queue: JobQueue, serving: Serving) -> None:
    try:
        await serving
    except Refusal as refusal:
        call.refuse(refusal.problem)
    except TooManyJobs:
        detail = f"{queue.settings.job_limit} jobs are already unfinished (--job-limit)"
        call.refuse(Problem(503, "queue_full", detail))
    except StoreError as error:
        call.refuse(Problem(503, "store_failed", f"{error} ({queue.store.setting})"))
    except Exception:
        log.exception("internal error in the jobs of pool %s", queue.name)
        call.refuse(Problem(500, "internal", "snakeline failed; its log says how"))
