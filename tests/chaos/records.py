"""Each party's own record: JSON lines that outlast a kill, by the machine's monotonic clock."""

import json
import os
import time


class Record:
    def __init__(self, directory, name):
        self._file = os.open(directory / f"{name}.jsonl", os.O_CREAT | os.O_WRONLY | os.O_APPEND)

    def write(self, event, **fields):
        line = json.dumps({"at": time.monotonic(), "event": event, **fields})
        os.write(self._file, f"{line}\n".encode())

    def close(self):
        os.close(self._file)


def read(directory, pattern):
    paths = directory.glob(f"{pattern}.jsonl")
    lines = (json.loads(line) for path in paths for line in path.read_text().splitlines())
    return sorted(lines, key=lambda line: line["at"])
