"""snakeline, writing the ms of each garbage collection after its start to the file named first."""

import gc
import sys
import time
from pathlib import Path

from snakeline.cli import main

with Path(sys.argv.pop(1)).open("w", buffering=1) as pauses:
    began = 0.0
    freeze = gc.freeze

    def note(phase, _):
        global began
        if phase == "start":
            began = time.perf_counter()
        elif not pauses.closed:
            print((time.perf_counter() - began) * 1000, file=pauses)

    def watch_from_now_on():
        """It freezes what it has made when it is ready."""
        freeze()
        gc.callbacks.append(note)

    gc.freeze = watch_from_now_on
    main()
