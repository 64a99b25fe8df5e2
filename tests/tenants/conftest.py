import pytest

from tests.support.running import until


@pytest.fixture
def up(snakeline, tmp_path):
    """Starts `snakeline up` on that text, in which each tenant's key is its name."""

    def start(text, *flags, is_ready=True, **options):
        (file := tmp_path / "snakeline.toml").write_text(text)
        running = snakeline("up", file, *flags, **options)

        def states():
            return {each["state"] for pool in running.status()["pools"] for each in pool["workers"]}

        until(lambda: not is_ready or states() == {"ready"})
        running.file = file
        return running

    return start
