"""The request that a job becomes. It is inspected and renamed as any other request is."""

from snakeline.core.need import Need
from snakeline.core.prompt import Prompt
from snakeline.dispatch.live_worker import LiveWorker
from snakeline.jobs.memory import add_in_steps
from snakeline.pacing import Steps, unpaced
from snakeline.proxy import inspection, renaming
from snakeline.proxy.inspection import Facts
from snakeline.proxy.routing import Destination
from snakeline.wire.message import Request
from snakeline.wire.problem import Problem
from snakeline.wire.spool import Spool


def read_model_and_prompt(
    destination: Destination, submitted: Request, input_: bytes
) -> Steps[tuple[str, Prompt | None] | Problem]:
    """The name is as the caller wrote it, so that an alias is resolved only when the job runs."""
    is_wanted = destination.has_models or destination.dispatcher.reads_prompts
    if destination.settings.pull or not (is_wanted or destination.dispatcher.catalog.aliases):
        return "", None
    request = _request_for(destination, "")
    request.headers, request.noted = submitted.headers, submitted.noted
    request.body = Spool(destination.body_room)
    try:
        yield from add_in_steps(request.body, input_)
        facts = yield from _inspect(destination, request)
    finally:
        request.drop_body()
    return facts.problem or ("" if destination.is_a_model else facts.name, facts.prompt)


def need_of(destination: Destination, model: str) -> Need:
    request = _request_for(destination, model)
    facts = unpaced(_inspect(destination, request))
    catalog = destination.dispatcher.catalog
    if not (facts.is_routed_by_name and catalog.goes_by_lists):
        return catalog.need_of(facts.model, facts.need)
    if facts.model:
        catalog.listings.note_job(facts.model)
    return catalog.listed_need(facts.model, facts.need)


def to_send(
    destination: Destination, worker: LiveWorker, need: Need, model: str, input_: bytes
) -> Steps[Request]:
    request = _request_for(destination, model)
    body = request.body = Spool(destination.body_room)
    try:
        yield from add_in_steps(body, input_)
        if model or destination.is_a_model:
            facts = yield from _inspect(destination, request)
            if destination.is_a_model:
                name = facts.written or destination.dispatcher.catalog.own_model
                facts.model = renaming.name_on(worker, name)
            elif need.model is not None:
                facts.model = need.model  # An alias may have moved since the worker was chosen.
            if facts.model:
                yield from renaming.rename(destination, request, request.path, facts, body)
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
