"""A worker that parses nothing. It has one model to load, and /echo/TYPE returns what it got."""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    state = None

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        kind, answer = "application/json", b"{}"
        if self.path.startswith("/echo/"):
            kind, answer = self.path.removeprefix("/echo/"), body
        elif self.path == "/lines":
            kind, answer = "application/jsonl", b"1\n" * int(body)
        elif self.path.endswith("/load"):
            Handler.state = "READY"
        elif self.path == "/v2/repository/index":
            answer = json.dumps([{"name": "m", "state": self.state}]).encode()
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_POST


ThreadingHTTPServer.request_queue_size = 1024
ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
