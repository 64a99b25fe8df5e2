import pytest

from tests.support.batches import Batches, echoing


@pytest.fixture(params=["sqlite", "valkey"])
def job_store(request, tmp_path, stores):
    if request.param == "valkey":
        return "--state", stores().url
    return "--job-store", tmp_path / "jobs.db"


@pytest.fixture
def serving(snakeline, job_store, worker):
    """Starts a dispatcher before one stand-in that echoes."""
    echoing(worker)

    def start(*flags, slots=2, key=None):
        running = snakeline("proxy", "--jobs", *job_store, "--slots", slots, *flags, worker.url)
        return Batches(running, key=key)

    return start
