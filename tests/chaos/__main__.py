"""A seeded campaign of faults on real processes, over loopback: python -m tests.chaos --help"""

import argparse
import sys
import tempfile
from pathlib import Path

from tests.chaos import campaign, checker
from tests.chaos.planted import PLANTS

parser = argparse.ArgumentParser(prog="make chaos ARGS=", description=__doc__)
parser.add_argument("--faults", type=int, default=200)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--plant", nargs="*", choices=PLANTS, default=[], help="Break snakeline.")
options = parser.parse_args()

directory = Path(tempfile.mkdtemp(prefix="snakeline-chaos-"))
print(f"records and logs are in {directory}", flush=True)
campaign.run(directory, options.faults, options.seed, options.plant, tell=print)
verdict = checker.check(directory)
for name, count in sorted(verdict.counts.items()):
    print(f"{count:8,}  {name}")
for promise, words in verdict.violations[:50]:
    print(f"VIOLATION of {promise}: {words}")
print(f"{len(verdict.violations)} violations")
sys.exit(bool(verdict.violations))
