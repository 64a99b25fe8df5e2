"""What a pool has seen of the routes on which a GET may be no work."""

from collections import OrderedDict
from enum import Enum, auto
from math import inf

from snakeline.core.state import Lease

MOST_ROUTES = 4096
STRIKES_OF_WORK = 3
MOST_STRIKES = 16
ALIKE_TO_INHERIT = 3


class Streams(Enum):
    """What the event streams of a route do."""

    UNKNOWN = auto()
    LISTEN = auto()
    WORK = auto()


class Route:
    def __init__(self) -> None:
        self.passing = 0  # Its requests that are past the queue on a guess.


class LightRoute(Route):
    """It looks as if it ran no model. Slow answers count against that, and quick ones for it."""

    def __init__(self) -> None:
        super().__init__()
        self.is_proven = False
        self.leases: set[Lease] = set()  # Of its requests that have taken a slot.
        self.under_review = 0  # Slow answers whose cause is not yet known.
        self._strikes = 0
        self._struck_at = -inf

    @property
    def is_work(self) -> bool:
        return self._strikes >= STRIKES_OF_WORK

    def note_quick(self) -> None:
        self._strikes = max(self._strikes - 1, 0)
        self.is_proven = not self._strikes

    def note_slow(self, sent: float, now: float, is_clear: bool) -> None:
        """Requests that were held up together count once."""
        if is_clear:
            more = STRIKES_OF_WORK if sent > self._struck_at else 0
            self._strikes = min(max(self._strikes + more, STRIKES_OF_WORK), MOST_STRIKES)
        elif sent > self._struck_at and not self.is_work:
            self._strikes += 1
        self._struck_at, self.is_proven = now, False


class StreamRoute(Route):
    def __init__(self, streams: Streams, folder: "StreamRoute | None") -> None:
        super().__init__()
        self.streams = streams
        self.has_flowed = False  # Whether one has sent events in quick succession.
        self.longest_pause = 0.0  # Of those that were work.
        self.alike = 0  # Of a folder: how many of its routes in a row turned out as `streams`.
        self._folder = folder

    def note(self, streams: Streams) -> None:
        folder = self._folder
        if folder is not None and streams not in (self.streams, Streams.UNKNOWN):
            folder.alike = folder.alike + 1 if folder.streams is streams else 1
            folder.streams = streams
        self.streams = streams


class GetRoutes:
    """Routes are known by a hash, so that long paths cost no memory."""

    def __init__(self) -> None:
        self.passing = 0  # On all routes.
        self._light: OrderedDict[int, LightRoute] = OrderedDict()
        self._streams: OrderedDict[int, StreamRoute] = OrderedDict()

    @property
    def has_streams(self) -> bool:
        return bool(self._streams)

    def light(self, key: int) -> LightRoute:
        if key not in self._light:
            self._light[key] = LightRoute()
            if len(self._light) > MOST_ROUTES:
                self._light.popitem(last=False)
        self._light.move_to_end(key)
        return self._light[key]

    def knows_stream(self, key: int) -> bool:
        return key in self._streams

    def stream(self, key: int, folder_key: int | None, guess: Streams) -> StreamRoute:
        """A new route is like the others in its folder, as its last part may be a name."""
        if key not in self._streams:
            folder = None if folder_key is None else self.stream(folder_key, None, Streams.UNKNOWN)
            if guess is Streams.UNKNOWN and folder and folder.alike >= ALIKE_TO_INHERIT:
                guess = folder.streams
            self._streams[key] = StreamRoute(guess, folder)
            if len(self._streams) > MOST_ROUTES:
                self._streams.popitem(last=False)
        self._streams.move_to_end(key)
        return self._streams[key]
