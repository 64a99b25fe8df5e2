"""Read a request once, for all the facts that its pool wants."""

from contextlib import suppress
from typing import Final
from urllib.parse import parse_qs, unquote

from snakeline.core.model import UNKNOWN_MODEL, Model
from snakeline.core.need import ANY_SLOT, NO_SLOT, OTHER_PATHS
from snakeline.inference import open_inference
from snakeline.inference.open_inference import Call, Kind
from snakeline.inference.prompts import prompt_keys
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
        self.document: dict[str, object] | None = None  # Its body, if that must name the model.
        self.keys: tuple[int, ...] = ()  # Of its prompt.
        self.problem: Problem | None = None  # Why it can have no ticket.

    @property
    def is_readable(self) -> bool:
        return self.call is not _NO_CALL


def inspect(destination: Destination, request: Request, path: bytes, is_bypassed: bool) -> Facts:
    """`path` is without the pool's route. The body of a bypassed request is seldom of interest."""
    messages = request.messages
    message = messages.waiting[0] if messages is not None and messages.waiting else None
    content = request.body if message is None else message
    facts = Facts(OTHER, 0 if content is None else content.size)
    if (need := destination.methods.get(path)) is not None:
        facts.need, facts.is_method = need, True
    elif destination.methods and (need := destination.methods.get(OTHER_PATHS)) is not None:
        facts.need = need
    elif not request.websocket and begins_with_any(path, _INFERENCE_PREFIXES):
        facts.kind = open_inference.kind_of(request.method, path, messages is not None)
        _read_call(facts, destination, request, path, message)
    if not is_bypassed and request.method != b"OPTIONS" and facts.problem is None:
        _read_body(facts, destination, request, path)
    return facts


def inspect_message(destination: Destination, request: Request, message: Spool) -> Facts:
    """The same, for one request on an inference stream."""
    facts = Facts(Kind.INFER, message.size)
    _read_call(facts, destination, request, b"", message)
    return facts


def _read_call(
    facts: Facts, destination: Destination, request: Request, path: bytes, message: Spool | None
) -> None:
    catalog = destination.dispatcher.catalog
    asked = catalog.loads_on_demand and open_inference.repository_call(request.method, path)
    if not (asked or facts.kind in (Kind.INFER, Kind.ABOUT_MODEL)):
        if path.startswith(b"/v2/models/"):  # A server may add routes, as MLServer does /docs.
            facts.label = open_inference.call_at(path).model
        return
    facts.verb, segment = asked or ("", b"")
    if request.messages is not None:
        _read_message(facts, destination, request, message)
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
        _read_sequence(facts, request, request.body, catalog.models.get(facts.model, UNKNOWN_MODEL))


def _read_message(
    facts: Facts, destination: Destination, request: Request, message: Spool | None
) -> None:
    try:
        if message is None:
            raise ValueError("the call has no message")
        content, is_compressed = grpc.payload(message, destination.body_limit)
        if facts.verb in ("load", "unload"):
            facts.call = open_inference.read_repository_request(content)
            return
        head_only = is_compressed
        if is_compressed and request.tenant:  # It may name another's sequence after its tensors.
            models = destination.dispatcher.catalog.models.values()
            head_only = not any(model.sequence_idle for model in models)
        facts.call = open_inference.read_request(content, head_only)
    except ValueError as error:
        facts.problem = naming.unreadable(error)


def _read_sequence(facts: Facts, request: Request, body: Spool, model: Model) -> None:
    """Over HTTP only the sequence is in the body, which is not read unless it may hold one."""
    if not model.takes_sequences:
        return
    headers = {name.lower(): value.strip() for name, value in request.headers}
    pieces = iter(body)
    if headers.get(b"content-encoding", b"").lower() in (b"gzip", b"deflate"):
        pieces = grpc.inflate(pieces, 2 * LARGEST_JSON_READ)
    stated = headers.get(b"inference-header-content-length", b"")  # Binary tensors follow it.
    length = int(stated) if stated.isdigit() and len(stated) < 16 else LARGEST_JSON_READ + 1

    document = bytearray()
    with suppress(ValueError):  # A worker may forgive a fault that follows the JSON.
        for piece in pieces:
            document += piece[: length - len(document)]
            if len(document) >= min(length, LARGEST_JSON_READ + 1):
                break
    if len(document) > LARGEST_JSON_READ:
        if model.sequence_idle:
            facts.problem = problems.JSON_TOO_LARGE
    elif b'"sequence_id"' in document:
        facts.call = open_inference.with_json(facts.call, bytes(document))


def _read_body(facts: Facts, destination: Destination, request: Request, path: bytes) -> None:
    """Find the model and the prompt, as OpenAI's requests give them, if the pool wants them."""
    dispatcher = destination.dispatcher
    must_load = dispatcher.catalog.loads_on_demand and facts.kind is OTHER
    wants_keys = dispatcher.affinity == "prefix" and b"snakeline-key" not in request.noted
    if not (must_load or wants_keys or destination.orders_by_cost) or facts.call.sequence:
        return
    name = _named_in_headers(facts, request, must_load)
    # A Python worker goes by the header, and all of the body is its input.
    may_name = (must_load or not facts.label) and not (name and facts.is_method)
    wants_keys = wants_keys and facts.size <= LARGEST_PROMPT_READ
    marks = (b'"model"',) * may_name + (b'"messages"', b'"prompt"') * wants_keys
    largest = LARGEST_JSON_READ if must_load else LARGEST_PROMPT_READ
    document = naming.json_object(request, largest, marks) or {}
    if wants_keys:
        facts.keys = prompt_keys(path, document)
    if may_name and isinstance(written := document.get("model"), str):
        name, facts.document = name or written, None if facts.is_method else document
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
