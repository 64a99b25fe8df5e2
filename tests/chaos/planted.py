"""snakeline with faults that the checker must catch: python -m tests.chaos.planted A,B up ...

It must be run on the source, as a compiled class cannot be changed.
"""

import asyncio
import itertools
import sys

from snakeline.cli import main
from snakeline.core.ticket import UNSENT
from snakeline.group.ledger import SharedLedger
from snakeline.group.usage import Usage
from snakeline.jobs.job import Status
from snakeline.jobs.valkey.store import ValkeyStore
from snakeline.proxy.queued import QueuedRequest


def _once(owner, name, instead, when=lambda *_: True):
    real, calls = getattr(owner, name), itertools.count()
    setattr(owner, name, lambda *a: instead(*a) if when(*a) and not next(calls) else real(*a))


def ignore_the_others():
    Usage.of = lambda *_: ({}, 0)
    SharedLedger._room = lambda *_: 1000


def send_a_post_again():
    def again(request, *_):
        request._line = None
        request._finish(UNSENT)

    _once(QueuedRequest, "on_data", again, lambda r, *_: r.reply.request.target == b"/work")


def drop_a_job():
    _once(ValkeyStore, "add", lambda _, job, __: asyncio.sleep(0, (job.id, Status.IN_QUEUE)))


def leak_a_slot():
    _once(SharedLedger, "release", lambda *_: None, lambda ledger, _: ledger._pool == "calls")


# By the promise that each breaks.
PLANTS = {
    "caps": ignore_the_others,
    "once": send_a_post_again,
    "jobs": drop_a_job,
    "slots": leak_a_slot,
}

if __name__ == "__main__":
    for name in sys.argv.pop(1).split(","):
        PLANTS[name]()
    main()
