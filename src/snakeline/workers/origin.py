"""What started workers are, in a form that stays the same from one run to the next."""

import json
from contextlib import suppress
from pathlib import Path

from snakeline.client.protocol import PICKLE_VARIABLE
from snakeline.settings.schema import PoolSettings
from snakeline.workers.launch import Launch


def origin_of(launch: Launch, settings: PoolSettings) -> str:
    """Inherited variables differ with each shell, and cards with each job, so neither counts."""
    # A Pool leaves its model in another temporary file at each start.
    env = {name: value for name, value in settings.env.items() if name != PICKLE_VARIABLE}
    directory = Path(settings.directory or "")
    with suppress(OSError):  # The working directory may have been deleted.
        directory = directory.absolute()
    gpus = settings.gpus_per_worker if settings.gpus else 0
    # Each release has its own path to a pool's interpreter.
    command = [settings.python, *launch.command[1:]] if settings.python else launch.command
    return json.dumps([command, str(directory), env, gpus, settings.args], sort_keys=True)
