"""Takes OTLP over HTTP, and reads it with OpenTelemetry's own message definitions."""

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.running import until
from tests.support.standin import StandIn


class Collector(StandIn):
    def __init__(self):
        super().__init__()
        self.script = lambda call: call.sock.sendall(
            b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
        )

    def resources(self):
        posts = [call for call in self.calls if call.target == "/v1/traces"]
        sent = (ExportTraceServiceRequest.FromString(call.body) for call in posts)
        return [each for request in sent for each in request.resource_spans]

    def spans(self):
        return [s for each in self.resources() for scope in each.scope_spans for s in scope.spans]

    def named(self, name):
        return [span for span in self.spans() if span.name == name]

    def until_spans(self, count):
        return until(lambda: len(found := self.spans()) >= count and found, every=0.05)


def attributes(holder):
    values = ((each.key, each.value) for each in holder.attributes)
    return {key: getattr(value, value.WhichOneof("value")) for key, value in values}
