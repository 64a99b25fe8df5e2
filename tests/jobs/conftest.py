import pytest


@pytest.fixture(params=["sqlite", "valkey"])
def job_store(request, tmp_path, stores):
    """Every test of jobs runs on both."""
    if request.param == "valkey":
        return "--state", stores().url
    return "--job-store", tmp_path / "jobs.db"


@pytest.fixture
def before(with_jobs):
    def start(worker, route, *flags, slots=1):
        flags = (*flags, "--slots", slots) if slots else flags
        jobs = with_jobs("proxy", "--jobs", "--job-route", route, *flags, worker.url)
        jobs.running.until_state(worker.name, "ready")
        return jobs

    return start
