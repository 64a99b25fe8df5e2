"""All the work on a request's content that comes before its ticket."""

from snakeline.pacing import Steps
from snakeline.proxy import findings, inspection, renaming
from snakeline.proxy.inspection import Facts
from snakeline.proxy.routing import Destination
from snakeline.wire.message import Request
from snakeline.wire.spool import Spool


def prepare(
    facts: Facts, destination: Destination, request: Request, path: bytes, content: Spool | None
) -> Steps[None]:
    """Complete the facts, and make the request name their model.

    After one step it can be closed, and begun again later with fresh facts.
    """
    yield from inspection.read(facts, destination, request, path, content)
    if path:  # A message of a stream has none, and its model is not the whole stream's.
        findings.note_model(request, facts.model or facts.label)
    is_named = facts.name != "" or destination.dispatcher.catalog.loads_on_demand
    if is_named and facts.model and facts.problem is None and not facts.verb:
        facts.problem = yield from renaming.rename(destination, request, path, facts, content)
