"""A DNS server on loopback, whose records the test changes."""

import contextlib
import socket
import threading

import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset

from tests.support.running import until


class DnsServer:
    def __init__(self):
        self.records = {}
        self.failure = None
        self.failing_kinds = ("A", "AAAA")
        self.questions = []
        self.sock = socket.socket(type=socket.SOCK_DGRAM)
        self.sock.bind(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.sock.getsockname()[1]}"
        threading.Thread(target=self._serve, daemon=True).start()

    def until_asked_again(self):
        asked = len(self.questions)
        until(lambda: len(self.questions) > asked + 6)

    def _serve(self):
        with contextlib.suppress(OSError):
            while True:
                data, peer = self.sock.recvfrom(4096)
                self.sock.sendto(self._answer(dns.message.from_wire(data)).to_wire(), peer)

    def _answer(self, query):
        answer, (question,) = dns.message.make_response(query), query.question
        name, kind = question.name.to_text(), dns.rdatatype.to_text(question.rdtype)
        self.questions.append(name)
        failure = kind in self.failing_kinds and self.failure
        if failure or name not in self.records:
            answer.set_rcode(failure or dns.rcode.NXDOMAIN)
        elif hosts := [host for host in self.records[name] if (":" in host) == (kind == "AAAA")]:
            answer.answer.append(dns.rrset.from_text_list(name, 30, "IN", kind, hosts))
        return answer

    def close(self):
        self.sock.close()
