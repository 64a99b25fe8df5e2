import pytest

from tests.jobs.conftest import job_store  # noqa: F401
from tests.support.batches import Batches, echoing


@pytest.fixture
def serving(snakeline, job_store, worker):  # noqa: F811
    """Starts a dispatcher before one stand-in that echoes."""
    echoing(worker)

    def start(*flags, slots=2, key=None):
        running = snakeline("proxy", "--jobs", *job_store, "--slots", slots, *flags, worker.url)
        return Batches(running, key=key)

    return start
