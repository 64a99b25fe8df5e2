"""A light client, since the campaign's own load must not starve what it tests."""

import http.client
import json
from contextlib import closing


def ask(port, path, body=None, timeout=30, headers=()):
    """Return the status, and the JSON of the body or of its first event. Raises OSError."""
    headers = {"Content-Type": "application/json", **dict(headers)}
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=timeout)) as connection:
        try:
            method = "GET" if body is None else "POST"
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read().removeprefix(b"data: ").partition(b"\n\n")[0]
            return response.status, json.loads(text or "null")
        except http.client.HTTPException as error:
            raise OSError(repr(error)) from None
