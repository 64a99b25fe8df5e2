"""Read a request once, for all the facts that its pool wants.

`glance` gives those that cost nothing. If there are more, `read` adds them, in steps.
"""

from collections.abc import Iterator
from typing import Final
from urllib.parse import parse_qs, unquote

from snakeline.core.model import UNKNOWN_MODEL, Model
from snakeline.core.need import ANY_SLOT, NO_SLOT, OTHER_PATHS
from snakeline.inference import open_inference
from snakeline.inference.open_inference import Call, Kind
from snakeline.inference.prompts import FIELDS, prompt_keys
from snakeline.json_text import outline, values
from snakeline.json_text.outline import Value
from snakeline.pacing import STEP, Steps, holds_any, joined
from snakeline.proxy import naming, problems
from snakeline.proxy.routing import Destination
from snakeline.settings.values import is_model_name
from snakeline.wire import grpc
from snakeline.wire.bytes_ops import begins_with_any
from snakeline.wire.message import Request
from snakeline.wire.problem import Problem
from snakeline.wire.spool import Spool

LARGEST_JSON_READ: Final = 16 * 2**20
LARGEST_PROMPT_READ: Final = 4 * 2**20
_MOST_MEASURED: Final = 2 * 2**20
OTHER: Final = Kind.OTHER
_NO_CALL: Final = Call("")
_INFERENCE_PREFIXES: Final = list(open_inference.PATH_PREFIXES)


class Facts:
    def __init__(self, kind: Kind, size: int) -> None:
        self.kind = kind
        self.size = size  # Of its body or message.
        self.need = ANY_SLOT  # What it needs besides its model.
        self.is_method = False  # Whether it calls a method of a Python model.
        self.call = _NO_CALL  # What its path or message says, in the Open Inference Protocol.
        self.verb = ""  # Load, unload or ready, if placement answers it in the workers' place.
        self.name = ""  # The model or alias that its headers or body ask placement for.
        self.model = ""  # The one that its worker must have, after any alias.
        self.label = ""  # The model that it names, even if any worker will do.
        self.written = ""  # The model that its JSON names.
        self.document: Value | None = None  # That JSON, until it has been made to name `model`.
        self.keys: tuple[int, ...] = ()  # Of its prompt.
        self.problem: Problem | None = None  # Why it can have no ticket.
        self.has_a_call = False  # Whether `read` has that to find,
        self.has_a_wanted_body = False  # or a model or a prompt in its body.

    @property
    def is_readable(self) -> bool:
        return self.call is not _NO_CALL


def glance(destination: Destination, request: Request, path: bytes, is_bypassed: bool) -> Facts:
    """`path` is without the pool's route. The body of a bypassed request is seldom of interest."""
    content = content_of(request)
    facts = Facts(OTHER, 0 if content is None else content.size)
    if (need := destination.methods.get(path)) is not None:
        facts.need, facts.is_method = need, True
    elif destination.methods and (need := destination.methods.get(OTHER_PATHS)) is not None:
        facts.need = need
    elif not request.websocket and begins_with_any(path, _INFERENCE_PREFIXES):
        facts.kind = open_inference.kind_of(request.method, path, request.messages is not None)
        facts.has_a_call = True
    if not is_bypassed and request.method != b"OPTIONS":
        facts.has_a_wanted_body = (
            _must_load(facts, destination)
            or _wants_keys(destination, request)
            or destination.orders_by_cost
        )
    return facts


def glance_at_message(message: Spool) -> Facts:
    """The same, for one request on an inference stream."""
    facts = Facts(Kind.INFER, message.size)
    facts.has_a_call = True
    return facts


def read(
    facts: Facts, destination: Destination, request: Request, path: bytes, content: Spool | None
) -> Steps[None]:
    if facts.has_a_call:
        yield from _read_call(facts, destination, request, path, content)
    if facts.has_a_wanted_body and facts.problem is None and not facts.call.sequence:
        yield from _read_body(facts, destination, request, path)


def content_of(request: Request) -> Spool | None:
    """Its body, or its first message."""
    messages = request.messages
    return messages.waiting[0] if messages is not None and messages.waiting else request.body


def encoding_of(request: Request, content: Spool) -> str:
    """Contents of one size cost about the same to read only if this is the same too."""
    if request.messages is not None:
        return "compressed protobuf" if grpc.is_compressed(content) else "protobuf"
    return "compressed" if _is_compressed(request) else ""


def size_to_read(request: Request, content: Spool) -> Steps[int]:
    """Its size, or about what it inflates to. Nothing is kept, and a large one is not finished."""
    if content.size >= _MOST_MEASURED:
        return content.size
    if request.messages is not None and grpc.is_compressed(content):
        pieces = grpc.payload(content, LARGEST_JSON_READ)[0]
    elif request.messages is None and _is_compressed(request):
        pieces = grpc.inflate(content, LARGEST_JSON_READ)
    else:
        return content.size
    size = 0
    for piece in _start_of(pieces, _MOST_MEASURED):
        size += len(piece)
        yield
    return max(size, content.size)


def _must_load(facts: Facts, destination: Destination) -> bool:
    return destination.dispatcher.catalog.loads_on_demand and facts.kind is OTHER


def _wants_keys(destination: Destination, request: Request) -> bool:
    return destination.dispatcher.affinity == "prefix" and b"snakeline-key" not in request.noted


def _read_call(
    facts: Facts, destination: Destination, request: Request, path: bytes, message: Spool | None
) -> Steps[None]:
    catalog = destination.dispatcher.catalog
    asked = catalog.loads_on_demand and open_inference.repository_call(request.method, path)
    if not (asked or facts.kind in (Kind.INFER, Kind.ABOUT_MODEL)):
        if path.startswith(b"/v2/models/"):  # A server may add routes, as MLServer does /docs.
            facts.label = open_inference.call_at(path).model
        return
    facts.verb, segment = asked or ("", b"")
    if request.messages is not None:
        yield from _read_message(facts, destination, request, message)
    elif facts.verb:
        facts.call = Call(unquote(segment.decode(errors="replace")))
    else:
        facts.call = open_inference.call_at(path)
    facts.model = facts.label = facts.call.model
    if facts.call.version:
        facts.verb = ""  # Only a worker that has loaded a model knows its versions.
    if facts.kind is Kind.ABOUT_MODEL:
        facts.need = NO_SLOT
    if catalog.loads_on_demand and facts.problem is None:
        facts.name = _named_in_headers(facts, request, True)
        name = facts.name or facts.model
        if name or facts.verb or facts.kind is Kind.INFER:  # The statistics of all need no name.
            _resolve(facts, destination, name)
    if facts.kind is Kind.INFER and request.body is not None:
        model = catalog.models.get(facts.model, UNKNOWN_MODEL)
        if model.takes_sequences:
            yield from _read_sequence(facts, request, request.body, model)


def _read_message(
    facts: Facts, destination: Destination, request: Request, message: Spool | None
) -> Steps[None]:
    try:
        if message is None:
            raise ValueError("the call has no message")
        content, is_compressed = grpc.payload(message, destination.body_limit)
        if facts.verb in ("load", "unload"):
            facts.call = yield from open_inference.read_repository_request(content)
            return
        head_only = is_compressed
        if is_compressed and request.tenant:  # It may name another's sequence after its tensors.
            models = destination.dispatcher.catalog.models.values()
            head_only = not any(model.sequence_idle for model in models)
        facts.call = yield from open_inference.read_request(content, head_only)
    except ValueError as error:
        facts.problem = naming.unreadable(error)


def _read_sequence(facts: Facts, request: Request, body: Spool, model: Model) -> Steps[None]:
    """Over HTTP only the sequence is in the body, which is not parsed unless it may hold one."""
    pieces = iter(body)
    if _is_compressed(request):
        pieces = grpc.inflate(pieces, 2 * LARGEST_JSON_READ)
    stated = _header(request, b"inference-header-content-length")  # Binary tensors follow it.
    length = int(stated) if stated.isdigit() and len(stated) < 16 else LARGEST_JSON_READ + 1
    document = yield from joined(_start_of(pieces, min(length, LARGEST_JSON_READ + 1)))
    if len(document) > LARGEST_JSON_READ:
        if model.sequence_idle:
            facts.problem = problems.JSON_TOO_LARGE
    elif (yield from holds_any(document, (b'"sequence_id"',))):
        facts.call = yield from open_inference.with_json(facts.call, document)


def _start_of(pieces: Iterator[bytes], length: int) -> Iterator[bytes]:
    try:
        for piece in pieces:
            yield piece[:length]
            length -= len(piece)
            if length <= 0:
                return
    except ValueError:
        return  # A worker may forgive a fault that follows the JSON.


def _is_compressed(request: Request) -> bool:
    return _header(request, b"content-encoding").lower() in (b"gzip", b"deflate")


def _header(request: Request, wanted: bytes) -> bytes:
    found = b""
    for name, value in request.headers:
        if len(name) == len(wanted) and name.lower() == wanted:
            found = value
    return found.strip()


def _read_body(
    facts: Facts, destination: Destination, request: Request, path: bytes
) -> Steps[None]:
    """Find the model and the prompt, as OpenAI's requests give them, if the pool wants them."""
    must_load = _must_load(facts, destination)
    name = _named_in_headers(facts, request, must_load)
    # A Python worker goes by the header, and all of the body is its input.
    may_name = (must_load or not facts.label) and not (name and facts.is_method)
    wants_keys = _wants_keys(destination, request) and facts.size <= LARGEST_PROMPT_READ
    marks = (b'"model"',) * may_name + (b'"messages"', b'"prompt"') * wants_keys
    largest = LARGEST_JSON_READ if must_load else LARGEST_PROMPT_READ
    text = yield from naming.json_text(request, largest, marks)
    document: Value = text
    fields: dict[str, Value] = {}
    try:
        if len(text) > STEP:
            document = yield from outline.read(text)
        if text:
            fields = yield from values.members(document, FIELDS if wants_keys else ("model",))
    except ValueError:
        pass  # It is the worker's to complain of.
    if wants_keys and fields:
        facts.keys = yield from prompt_keys(path, fields)
    if may_name and values.sign_of(written := fields.get("model", b"")) == b'"':
        facts.written = values.start_of_string(written)
        name = name or facts.written
        facts.document = document if must_load and not facts.is_method else None
    if request.websocket and must_load:  # A browser cannot give a WebSocket a header.
        query = parse_qs(request.target.partition(b"?")[2].decode(errors="replace"))
        name, facts.need = name or query.get("model", [""])[0], NO_SLOT
    facts.label = facts.label or name
    if must_load and name:
        facts.name = name
        _resolve(facts, destination, name)


def _named_in_headers(facts: Facts, request: Request, must_be_valid: bool) -> str:
    name = naming.in_headers(request)
    if isinstance(name, Problem):
        facts.problem = name if must_be_valid else None
        return ""
    return name


def _resolve(facts: Facts, destination: Destination, name: str) -> None:
    facts.model = facts.label = destination.dispatcher.catalog.resolve(name)
    if not is_model_name(facts.model):
        facts.problem = facts.problem or problems.NOT_A_MODELS_NAME
