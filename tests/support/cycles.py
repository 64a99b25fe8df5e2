"""snakeline, which says at each SIGUSR1 what of its own only the garbage collector could free."""

import gc
import signal
import sys

from snakeline.cli import main


def report(*_):
    gc.collect()
    kinds = {type(each) for each in gc.garbage}
    own = sorted(kind.__name__ for kind in kinds if kind.__module__.startswith("snakeline"))
    gc.garbage.clear()
    gc.set_debug(gc.DEBUG_SAVEALL)
    print("in cycles:", *own, file=sys.stderr, flush=True)


signal.signal(signal.SIGUSR1, report)
main()
