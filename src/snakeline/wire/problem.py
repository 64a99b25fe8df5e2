"""An error of snakeline's own, and those that the limits on requests give in any protocol."""

from dataclasses import dataclass

from snakeline.settings.schema import ServerSettings
from snakeline.settings.units import show_duration, show_size
from snakeline.wire.spool import Room


@dataclass(frozen=True, slots=True)
class Problem:
    status: int
    code: str
    detail: str
    retry_after: int = 0
    """Seconds, if they have been worked out."""


def malformed(cause: str) -> Problem:
    return Problem(400, "bad_request", f"the request is malformed: {cause}")


def head_too_large(settings: ServerSettings) -> Problem:
    limit = show_size(settings.head_limit)
    return Problem(431, "head_too_large", f"the request's head is over {limit} (--head-limit)")


def too_many_headers(settings: ServerSettings) -> Problem:
    detail = f"the request has more than {settings.header_limit} headers (--header-limit)"
    return Problem(431, "head_too_large", detail)


def body_too_large(settings: ServerSettings, what: str = "the request's body") -> Problem:
    limit = show_size(settings.body_limit)
    return Problem(413, "body_too_large", f"{what} is over {limit} (--body-limit)")


def no_room(room: Room) -> Problem:
    if room.disk_error:
        disk = f"the disk says: {room.disk_error} (--spill-dir)"
    else:
        disk = f"{show_size(room.disk_limit)} of disk (--body-disk)"
    memory = f"{show_size(room.memory_limit)} of memory (--body-memory)"
    return Problem(503, "no_room", f"there is no room for this body in {memory} and {disk}")


def no_room_for_head(room: Room) -> Problem:
    memory = show_size(room.memory_limit)
    return Problem(503, "no_room", f"large request heads already fill {memory} (--body-memory)")


def head_too_slow(settings: ServerSettings) -> Problem:
    detail = f"the request's head took over {show_duration(settings.head_timeout)} (--head-timeout)"
    return Problem(408, "caller_too_slow", detail)


def body_stalled(settings: ServerSettings) -> Problem:
    pause = show_duration(settings.stall_timeout)
    return Problem(408, "caller_too_slow", f"the request stalled for {pause} (--stall-timeout)")
