"""Why a ticket waits, where it starts, and how it ends."""

from enum import StrEnum
from typing import Final


class Wait(StrEnum):
    """Why a ticket could not start when it came."""

    SLOTS_FULL = "slots_full"
    NO_WORKER = "no_worker"
    SEQUENCE = "sequence"
    """For its sequence to get a slot, or for an earlier request of it."""
    MODEL = "model"
    """For its model to be loaded."""
    WARM_WORKER = "warm_worker"
    """For the worker that last served its key, though another is free."""
    FASTER_WORKER = "faster_worker"
    """For a worker that is much faster than the free ones."""
    CACHE_FULL = "cache_full"
    """For its tokens to fit in a worker's KV cache, beside those of the running requests."""
    CONVERSATIONS = "conversations"
    """For room in a KV cache that is not kept for conversations between their turns."""
    TENANT_LIMIT = "tenant_limit"
    """For its tenant to run less than its max_running."""
    RESERVE = "reserve"
    """For a slot other than the free ones, which are kept for priority high."""


class Ending(StrEnum):
    """How a ticket ended."""

    ANSWERED = "answered"
    CALLER_LEFT = "caller_left"
    QUEUE_FULL = "queue_full"
    TOO_MANY_WAITING = "too_many_waiting"
    QUEUE_TIMEOUT = "queue_timeout"
    NO_WORKER = "no_worker"
    DEADLINE = "deadline"
    WORK_TIMEOUT = "work_timeout"
    WORKER_BROKE = "worker_broke"
    SEQUENCE_LOST = "sequence_lost"
    MODEL_UNLOADED = "model_unloaded"
    UNKNOWN_MODEL = "unknown_model"
    MODEL_TOO_LARGE = "model_too_large"
    LOAD_FAILED = "load_failed"
    MODEL_NOT_LOADED = "model_not_loaded"
    SHUTTING_DOWN = "shutting_down"


class Result(StrEnum):
    """How a lease ended, which is also what it says about the worker."""

    OK = "ok"
    FAILED = "failed"
    """The worker answered that it had failed."""
    BROKE = "broke"
    """The worker went away without a whole answer."""
    INCONCLUSIVE = "inconclusive"
    """The worker turned the request down, or the work was cancelled."""
    UNSENT = "unsent"
    """The worker provably never saw the ticket."""
    REFUSED = "refused"
    """The worker answered that it had not run the ticket, which goes to another."""


class Choice(StrEnum):
    """Why a lease is on its worker."""

    FREE = "free"
    """The worker was the best of the free ones."""
    FREED = "freed"
    """The worker was the first to have room."""
    BATCH = "batch"
    CHEAPEST = "cheapest"
    """No worker had its prompt, and this one should answer soonest."""
    WARM = "warm"
    NOT_WARM = "not_warm"
    """Another worker was warm for the ticket, but too busy or too slow."""
    NEW_TRY = "new_try"
    """The worker has been slow, and may be so no longer."""
    TRIAL = "trial"
    """The worker is ejected or in doubt, and this ticket shows whether it is well."""


# Reading a member off its enum is slow enough to show in the cost of a request.
OK: Final = Result.OK
FAILED: Final = Result.FAILED
BROKE: Final = Result.BROKE
UNSENT: Final = Result.UNSENT
REFUSED: Final = Result.REFUSED
ANSWERED: Final = Ending.ANSWERED
FREE: Final = Choice.FREE
FREED: Final = Choice.FREED
