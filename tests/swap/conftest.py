import pytest

from tests.support.rack import Rack


@pytest.fixture
def rack(tmp_path):
    return Rack(tmp_path)


@pytest.fixture
def up(snakeline, rack):
    def start(*parts, flags=(), ready=True, **env):
        rack.write(*parts)
        return snakeline("up", *flags, rack.file, env=rack.env(**env), ready=ready)

    return start
