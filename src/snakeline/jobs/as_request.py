"""The request that a job becomes. It is inspected and renamed as any other request is."""

from snakeline.core.need import Need
from snakeline.jobs.memory import add_in_steps
from snakeline.pacing import Steps, unpaced
from snakeline.proxy import inspection, renaming
from snakeline.proxy.inspection import Facts
from snakeline.proxy.routing import Destination
from snakeline.wire.message import Request
from snakeline.wire.problem import Problem
from snakeline.wire.spool import Spool


def read_model_and_keys(
    destination: Destination, submitted: Request, input_: bytes
) -> Steps[tuple[str, tuple[int, ...]] | Problem]:
    """The name is as the caller wrote it, so that an alias is resolved only when the job runs."""
    settings = destination.settings
    if settings.pull or not (settings.places_models or destination.dispatcher.affinity == "prefix"):
        return "", ()
    request = _request_for(destination, "")
    request.headers, request.noted = submitted.headers, submitted.noted
    request.body = Spool(destination.body_room)
    try:
        yield from add_in_steps(request.body, input_)
        facts = yield from _inspect(destination, request)
    finally:
        request.drop_body()
    return facts.problem or (facts.name, facts.keys)


def need_of(destination: Destination, model: str) -> Need:
    request = _request_for(destination, model)
    facts = unpaced(_inspect(destination, request))
    return destination.dispatcher.catalog.need_of(facts.model, facts.need)


def to_send(destination: Destination, need: Need, model: str, input_: bytes) -> Steps[Request]:
    request = _request_for(destination, model)
    body = request.body = Spool(destination.body_room)
    try:
        yield from add_in_steps(body, input_)
        if need.model is not None:
            facts = yield from _inspect(destination, request)
            facts.model = need.model  # An alias may have moved since the worker was chosen.
            renaming.rename_in_head(request, facts)
            # This gives no problem that matters, as a spool keeps what overruns it.
            yield from renaming.rename_in_content(destination, request, facts, body)
    except BaseException:
        request.drop_body()
        raise
    return request


def _inspect(destination: Destination, request: Request) -> Steps[Facts]:
    facts = inspection.glance(destination, request, request.path, False)
    yield from inspection.read(facts, destination, request, request.path, request.body)
    return facts


def _request_for(destination: Destination, model: str) -> Request:
    request = Request(destination.settings.job_route.encode())
    request.method = b"POST"
    request.headers = [(b"Snakeline-Model", model.encode())] if model else []
    return request
