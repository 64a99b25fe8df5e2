"""The records of what has ended: the latest, and for longer those that were slow or failed."""

from collections import deque
from collections.abc import Iterator
from itertools import chain, islice, takewhile
from typing import Final

from snakeline.core.need import ANY_SLOT, NO_HINTS
from snakeline.core.record import JOB, Record
from snakeline.core.stories.collector import hide

# For this many of the latest, there is room for one slow and one failed record.
KEPT_LONGER: Final = 5
SLOW_ONE_IN: Final = 50
_JUDGED_BY: Final = 500
_MOST_TRACED: Final = 10_000


class Archive:
    def __init__(self, size: int = 0) -> None:
        self.count = 0  # How many records were ever added.
        # The exporter of spans takes these.
        self.traced: deque[Record] = deque(maxlen=_MOST_TRACED)
        self.latest: deque[Record] = deque()
        self._slow: deque[Record] = deque()
        self._failed: deque[Record] = deque()
        self._slow_from = 0.0
        self._judged_at = -_JUDGED_BY
        self._method = b""
        self._path: bytes | str = b""
        self.resize(size)

    def __iter__(self) -> Iterator[Record]:
        return chain(self._slow, self._failed, self.latest)

    def resize(self, size: int) -> None:
        self.size = size
        room = -(-size // KEPT_LONGER)
        self._slow, self._failed = deque(self._slow, room), deque(self._failed, room)
        self.latest = deque(islice(self.latest, max(len(self.latest) - size, 0), None))
        for kept in (self._slow, self._failed, self.latest):
            hide(kept)

    def add(self, record: Record) -> None:
        """A record is judged only as it leaves the latest, when its owner has surely filled it."""
        # A job's next attempt may be sampled, and its spans begin where this one ended.
        if record.trace is not None and (record.trace.is_sampled or record.method == JOB):
            self.traced.append(record)
        if not self.size:
            return
        self.count += 1
        self._share_text(record)
        _hide_parts(record)
        latest = self.latest
        latest.append(record)
        if len(latest) > self.size:
            if self.count >= self._judged_at + _JUDGED_BY:
                self._judge_slowness()
            oldest = latest.popleft()
            is_plain = oldest.status == 200 and oldest.error is None and len(oldest.steps) <= 2
            if (not is_plain or oldest.grpc_status) and oldest.has_failed:
                self._failed.append(oldest)
            elif oldest.ended - oldest.received > self._slow_from:
                self._slow.append(oldest)

    def since(self, count: int) -> Iterator[Record]:
        """The records added after the first `count` that are still kept, the newest first."""
        return islice(reversed(self.latest), max(self.count - count, 0))

    def kept_longer_since(self, time: float) -> Iterator[Record]:
        """The failed and then the slow records that ended after `time` and have left `latest`."""
        for kept in (self._failed, self._slow):
            yield from takewhile(lambda record: record.ended > time, reversed(kept))

    def _share_text(self, record: Record) -> None:
        """Reuse the last record's text, since each object kept costs a cache miss when freed."""
        if record.method == self._method and record.path == self._path:
            record.method, record.path = self._method, self._path
        else:
            self._method, self._path = record.method, record.path

    def _judge_slowness(self) -> None:
        self._judged_at = self.count
        times = sorted([each.ended - each.received for each in islice(self.latest, _JUDGED_BY)])
        self._slow_from = times[max(len(times) - 2 - len(times) // SLOW_ONE_IN, 0)]


def _hide_parts(record: Record) -> None:
    hide(record.steps)
    if record.need is not ANY_SLOT:
        hide(record.need)
    if record.hints is not NO_HINTS or record.trace is not None or record.load is not None:
        hide((record.hints, record.trace, record.load))
