"""The clock, for compiled modules. They would look up a name from `time` again at each call."""

import time
from typing import Final

monotonic: Final = time.monotonic
