import pytest


@pytest.fixture(params=["sqlite", "valkey"])
def job_store(request, tmp_path, stores):
    """Every test of jobs runs on both."""
    if request.param == "valkey":
        return "--state", stores().url
    return "--job-store", tmp_path / "jobs.db"
