"""Tell the events that only keep a stream open from those that carry something."""

import re

_LONGEST = 1024
_EVENT_END = re.compile(rb"\r?\n\r?\n")
_FIELD = re.compile(rb"^(?!:|id:|retry:|data: ?\r?$|\r?$)", re.MULTILINE)
_HEARTBEAT = re.compile(
    rb"""(?: ^(?:event|data):\ ?"? | "(?:type|msg|event|method)":\ ?" )
         (?:ping|heartbeat|keep-?alive|alive) (?:"|\r?$)""",
    re.MULTILINE | re.VERBOSE | re.IGNORECASE,
)
# MCP's older transport opens with the first, and Gradio's heartbeat with the second.
_GREETING = re.compile(rb"^(?:event: ?endpoint|data: ALIVE)\r?$", re.MULTILINE)


def is_only_heartbeats(data: bytes) -> bool:
    if len(data) > _LONGEST:  # Some servers pad a comment, so that proxies send it on.
        return data.startswith(b":") and data.count(b"\n") <= 2
    return all(not _FIELD.search(e) or _HEARTBEAT.search(e) for e in _EVENT_END.split(data))


def greets_a_listener(data: bytes) -> bool:
    return _GREETING.search(data, 0, _LONGEST) is not None
