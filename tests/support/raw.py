"""A caller that sends exactly the bytes it is given, and reads answers with h11."""

import json
import socket
from dataclasses import dataclass, field

import h11


@dataclass
class Answer:
    status: int
    reason: str
    headers: list
    body: bytes = b""
    trailers: list = field(default_factory=list)

    def header(self, name):
        values = [value for key, value in self.headers if key.lower() == name.lower()]
        return ", ".join(values) if values else None

    def json(self):
        return json.loads(self.body)


def post(target="/work", body=b"", headers=""):
    head = f"POST {target} HTTP/1.1\r\nHost: test\r\n{headers}Content-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


class RawCaller:
    def __init__(self, port, data=b"", receive_buffer=None):
        self.sock = socket.socket()
        if receive_buffer:
            self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.sock.settimeout(30)
        self.sock.connect(("127.0.0.1", port))
        self._unread = b""
        self.send(data)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.sock.close()

    def send(self, data):
        self.sock.sendall(data)

    def read_until(self, marker):
        while marker not in self._unread:
            data = self.sock.recv(65536)
            assert data, f"closed before {marker!r}, after {self._unread!r}"
            self._unread += data
        before, _, self._unread = self._unread.partition(marker)
        return before + marker

    def read_to_end(self):
        data, self._unread = self._unread, b""
        while more := self.sock.recv(65536):
            data += more
        return data

    def answer(self, method="GET"):
        parser = h11.Connection(h11.CLIENT)
        parser.send(h11.Request(method=method, target="/", headers=[("Host", "test")]))
        if self._unread:
            parser.receive_data(self._unread)
        pieces = []
        while True:
            event = parser.next_event()
            if event is h11.NEED_DATA:
                parser.receive_data(self.sock.recv(2**18))
            elif isinstance(event, h11.Response):
                answer = Answer(event.status_code, event.reason.decode(), _decoded(event.headers))
            elif isinstance(event, h11.Data):
                pieces.append(event.data)
            elif isinstance(event, h11.EndOfMessage):
                self._unread = bytes(parser.trailing_data[0])
                answer.body, answer.trailers = b"".join(pieces), _decoded(event.headers)
                return answer


def _decoded(headers):
    return [(name.decode(), value.decode("latin-1")) for name, value in headers.raw_items()]
