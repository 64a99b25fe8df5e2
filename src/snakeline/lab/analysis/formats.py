"""Know the line that each server logs when a request ends."""

import json
import re
from datetime import UTC, datetime
from fnmatch import translate
from functools import lru_cache
from typing import Any, NamedTuple

from snakeline.inference.routes import LLM_BYPASS, USUAL_BYPASS, USUAL_POST_BYPASS

BENTOML, RAY, SNAKELINE, TABLE = "bentoml", "ray-serve", "snakeline", "table"
KNOWN = (
    "the formats known are BentoML's and Ray Serve's access logs, snakeline's (text or JSON), "
    "and CSV or JSON Lines with worker, start and duration"
)
LONGEST_REQUEST = 1e8


class Request(NamedTuple):
    format: str
    service: str
    worker: str | None
    end: float
    """Seconds, cut down to a whole tick."""
    duration: float
    tick: float
    """The step of the log's clock."""
    is_work: bool = True
    failed: bool = False
    mark: str = ""
    """With the rest, it tells this line from any other."""
    queued: float = 0.0
    waited_for: str | None = None


_TIME = r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d)(?:[.,](\d{1,9}))?(Z|[-+]\d\d:?\d\d)?"
_MS = r"(\d{1,11}(?:\.\d+)?)ms"
_BENTOML_WORKER = r"\[\w+:([^\]]{1,200}?)(?::(\d{1,4}))?\] "
# A lazy match is slow, so each begins with a leap to the first place at which it could end.
_BENTOML = re.compile(
    rf"{_TIME} \[INFO\] {_BENTOML_WORKER}(\S++) \(scheme=\w++,method=(\w*+),"
    r"path=([^,]{0,8192}+.{0,8192}?),type=[^)]{0,1024}+.{0,1024}?\) "
    rf"\(status=(\d++),[^()]*+\) {_MS}"
)
_BENTOML_READY = re.compile(rf"\[INFO\] {_BENTOML_WORKER}Service .{{1,200}} initialized")
# Older versions give a method in capitals and no path, and name the route before the message.
_RAY_MESSAGE = rf"(?:\S+:\d+ )?(\S+) (?:(\S+) )?(OK|ERROR|CANCELLED|[A-Z_]{{4,20}}|\d{{3,4}}) {_MS}"
_RAY = re.compile(rf"INFO {_TIME} (\S+) (\S+) ((?:\S+ ){{0,5}}?)--? {_RAY_MESSAGE}")
_RAY_JSON_MESSAGE = re.compile(rf"(?:\S+ - )?{_RAY_MESSAGE}")
_SNAKELINE = re.compile(
    rf"{_TIME} \S+ (\S+) (\S+) (\d+) \d+B pool=(\S+) worker=(\S+) queue={_MS} work={_MS}"
    r"(?: model=\S*)?(?: load=\S+)?(?: grpc_status=(\w+))?(?: waited_for=(\w+))?"
    r"(?: (?!id=)\w+=\S+)* id=(\S*)"
)
_TIME_ALONE = re.compile(_TIME)
_FOLDED = re.compile(r"\[repeated (\d{1,9})x across cluster\]")
_PROBES = re.compile(r".*/(?:readyz|livez|healthz|health|metrics)/?|/-/routes|/favicon\.ico")
_READS = re.compile("|".join(map(translate, (*USUAL_BYPASS, *LLM_BYPASS))))
_POSTS = re.compile("|".join(map(translate, USUAL_POST_BYPASS)))
_BY_DIGITS = [(10**digits, 0.1 ** min(digits, 3)) for digits in range(10)]
"""Of a fraction: its steps in a second, and the tick that it shows."""
_decode = json.JSONDecoder().raw_decode


def from_text(line: str) -> Request | None:
    try:
        if "(scheme=" in line:
            return _bentoml(line)
        if "B pool=" in line and (request := _snakeline(line)):
            return request
        return _ray(line) if "INFO 2" in line else None
    except ValueError:  # No such date.
        return None


def record_in(line: str) -> dict[str, Any] | None:
    """The JSON object on a line, which may follow a prefix or the stump of another."""
    start = line.find("{")
    while start >= 0:
        try:
            record: dict[str, Any] = _decode(line, start)[0]
        except (ValueError, RecursionError):
            start = line.rfind('{"', start + 1)
        else:
            return record
    return None


def is_a_servers(record: dict[str, Any]) -> bool:
    return ("work_ms" in record and "waited_for" in record) or (
        "asctime" in record and "component_name" in record
    )


def from_record(record: dict[str, Any]) -> Request | None:
    try:
        return _snakeline_json(record) if "work_ms" in record else _ray_json(record)
    except (KeyError, TypeError, ValueError, OverflowError):
        return None


def ready_worker(line: str) -> tuple[str, str] | None:
    """A BentoML service and worker that has started, and may never get a request."""
    match = _BENTOML_READY.search(line)
    return match and (match[1], match[2] or "1")


def times_repeated(line: str) -> int:
    match = _FOLDED.search(line)
    return int(match[1]) if match else 0


@lru_cache(maxsize=4096)
def is_work(method: str, path: str) -> bool:
    path = path.partition("?")[0]
    if method in ("GET", "HEAD", ""):
        return not (_PROBES.fullmatch(path) or _READS.match(path))
    return method != "OPTIONS" and not _POSTS.match(path)


def _bentoml(line: str) -> Request | None:
    # Where a line was cut and the next follows at once, only the last is whole.
    last = line.rfind(" [INFO] [", 0, line.rfind("(scheme="))
    if not (match := _BENTOML.search(line, max(last - 40, 0))):
        return None
    second, fraction, zone, service, index, caller, method, path, status, ms = match.groups()
    end, tick = _moment(second, fraction, zone)
    is_page = method == "GET" and (path == "/" or path.startswith(("/static_content/", "/assets/")))
    works = is_work(method, path) and not is_page
    mark = caller + line[match.end() : match.end() + 16]
    return Request(
        BENTOML, service, index or "1", end, float(ms) / 1000, tick, works, status >= "500", mark
    )


def _ray(line: str) -> Request | None:
    if not (match := _RAY.search(line, line.rfind("INFO 2"))):
        return None
    second, fraction, _, deployment, replica, context, method, path, status, ms = match.groups()
    if deployment in ("proxy", "http_proxy", "controller"):  # They log the same requests again.
        return None
    mark, _, rest = context.partition(" ")
    moment, route = _moment(second, fraction, None), rest.partition(" ")[0]
    return _ray_request(deployment, replica, moment, mark, route, (method, path, status, ms))


def _ray_json(record: dict[str, Any]) -> Request | None:
    if not (message := _RAY_JSON_MESSAGE.fullmatch(record["message"])):
        return None
    return _ray_request(
        str(record["deployment"]),
        str(record["replica"]),
        _moment_in(record["asctime"]),
        str(record.get("request_id", "")),
        str(record.get("route", "")),
        message.groups(),
    )


def _ray_request(
    deployment: str,
    replica: str,
    moment: tuple[float, float],
    mark: str,
    route: str,
    message: tuple[str, ...],
) -> Request:
    method, path, status, ms = message
    return Request(
        RAY,
        deployment,
        replica.rpartition("#")[2],
        moment[0],
        float(ms) / 1000,
        moment[1],
        is_work(method, path) if path else not _PROBES.fullmatch(route),
        status == "ERROR" or (status[0] == "5" and len(status) == 3),
        mark,
    )


def _snakeline(line: str) -> Request | None:
    if not (match := _SNAKELINE.search(line)):
        return None
    *time, method, path, status, pool, worker, queue, work, grpc, reason, mark = match.groups()
    end, tick = _moment(*time)
    return Request(
        SNAKELINE,
        pool,
        None if worker == "-" else worker,
        end,
        float(work) / 1000,
        tick,
        status != "101" and is_work(method, path),  # A WebSocket holds no slot.
        status >= "500" or grpc not in (None, "OK"),
        mark,
        float(queue) / 1000,
        reason,
    )


def _snakeline_json(record: dict[str, Any]) -> Request | None:
    end, tick = _moment_in(record["time"])
    work, queue, status = record["work_ms"] / 1000, record["queue_ms"] / 1000, record["status"]
    if not (0 <= work < LONGEST_REQUEST and 0 <= queue < LONGEST_REQUEST):
        return None
    worker, reason = record["worker"], record["waited_for"]
    return Request(
        SNAKELINE,
        str(record["pool"] or "-"),
        None if worker is None else str(worker),
        end,
        work,
        tick,
        status != 101 and is_work(str(record["method"]), str(record["path"])),
        status >= 500 or record.get("grpc_status") not in (None, "OK"),
        str(record["id"]),
        queue,
        str(reason) if reason else None,
    )


def _moment_in(text: str) -> tuple[float, float]:
    if not (match := _TIME_ALONE.fullmatch(text)):
        raise ValueError(text)
    return _moment(*match.groups())


def _moment(second: str, fraction: str | None, zone: str | None) -> tuple[float, float]:
    if fraction is None:
        return _second(second, zone), 1.0
    steps, tick = _BY_DIGITS[len(fraction)]
    return _second(second, zone) + int(fraction) / steps, tick


@lru_cache(maxsize=4096)
def _second(text: str, zone: str | None) -> float:
    moment = datetime.fromisoformat(text + (zone or ""))
    return (moment if zone else moment.replace(tzinfo=UTC)).timestamp()
