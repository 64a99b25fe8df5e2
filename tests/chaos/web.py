"""A light client, since the campaign's own load must not starve what it tests."""

import http.client
import json
from contextlib import closing


def ask(port, path, body=None, timeout=30, token=None):
    """Return the status and the JSON. Raises OSError."""
    headers = {"Content-Type": "application/json"} | ({"Authorization": token} if token else {})
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=timeout)) as connection:
        try:
            method = "GET" if body is None else "POST"
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, json.loads(response.read() or "null")
        except http.client.HTTPException as error:
            raise OSError(repr(error)) from None
