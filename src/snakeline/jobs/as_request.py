"""The request that a job becomes. It is inspected and renamed as any other request is."""

from snakeline.core.need import Need
from snakeline.jobs.memory import add_to_spool
from snakeline.proxy import renaming
from snakeline.proxy.inspection import inspect
from snakeline.proxy.routing import Destination
from snakeline.wire.message import Request
from snakeline.wire.problem import Problem
from snakeline.wire.spool import Spool


def read_model_and_keys(
    destination: Destination, submitted: Request, input_: bytes
) -> tuple[str, tuple[int, ...]] | Problem:
    """The name is as the caller wrote it, so that an alias is resolved only when the job runs."""
    settings = destination.settings
    if settings.pull or not (settings.places_models or destination.dispatcher.affinity == "prefix"):
        return "", ()
    request = _request_for(destination, "")
    request.headers, request.noted = submitted.headers, submitted.noted
    request.body = Spool(destination.body_room)
    request.body.append(input_)
    facts = inspect(destination, request, request.path, False)
    request.drop_body()
    return facts.problem or (facts.name, facts.keys)


def need_of(destination: Destination, model: str) -> Need:
    request = _request_for(destination, model)
    facts = inspect(destination, request, request.path, False)
    return destination.dispatcher.catalog.need_of(facts.model, facts.need)


def to_send(destination: Destination, need: Need, model: str, input_: bytes) -> Request:
    request = _request_for(destination, model)
    request.body = Spool(destination.body_room)
    add_to_spool(request.body, input_)
    if need.model is not None:
        facts = inspect(destination, request, request.path, False)
        facts.model = need.model  # An alias may have moved since the worker was chosen.
        renaming.name_the_model(destination, request, facts)  # A spool keeps what overruns it.
    return request


def _request_for(destination: Destination, model: str) -> Request:
    request = Request(destination.settings.job_route.encode())
    request.method = b"POST"
    request.headers = [(b"Snakeline-Model", model.encode())] if model else []
    return request
