"""An answer gives the same result wherever the network cuts it."""

import json

import pytest

from snakeline.jobs.answers import Answer
from snakeline.pacing import unpaced
from snakeline.wire.message import Response
from snakeline.wire.spool import Room


@pytest.mark.parametrize(
    ("body", "output"),
    [
        ("data:  3.10\n\ndata: é\r\n\r\n", [" 3.10", "é"]),
        ("\ufeff\n: hello\n\nretry: 1\ndata: a\n\n", ["a"]),
        ("", []),
        # A BentoML generator's tokens come bare.
        (" 3.10 true", " 3.10 true"),
        ("no", "no"),
        ("\n\ndatabase é\n\ndata: 1\n\n", "\n\ndatabase é\n\ndata: 1\n\n"),
    ],
)
def test_an_event_stream_loses_no_text(body, output, tmp_path):
    response, sent = Response(200, b"OK"), body.encode()
    response.add_header(b"Content-Type", b"text/event-stream; charset=utf-8")
    for size in range(1, len(sent) + 2):
        answer = Answer(response, Room(2**20, 0, tmp_path))
        for start in range(0, len(sent), size):
            unpaced(answer.feed(sent[start : start + size], last=False))
        unpaced(answer.feed(b"", last=True))
        assert json.loads(unpaced(answer.outcome()).output) == output
