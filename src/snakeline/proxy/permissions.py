"""Keep tenants off the routes that are the operator's."""

from snakeline.dispatch.dispatcher import Dispatcher
from snakeline.inference import operator_routes
from snakeline.proxy.routing import Destination


def is_for_the_operator(destination: Destination, method: bytes, path: bytes) -> bool:
    """`path` is as the pool's workers would get it."""
    readings = operator_routes.readings_of(path)
    return any(_is_listed(destination, method, reading) for reading in readings)


def _is_listed(destination: Destination, method: bytes, path: bytes) -> bool:
    if operator_routes.is_of_open_inference(method, path):
        return True
    if operator_routes.is_of_an_llm_server(method, path):
        # An ASGI app or a BentoML service may mount an LLM server's app, but a Python model cannot.
        return path not in destination.methods
    return (
        not destination.settings.serve
        and operator_routes.may_be_of_an_llm_server(method, path)
        and _may_have_llm_servers(destination.dispatcher)
    )


def _may_have_llm_servers(dispatcher: Dispatcher) -> bool:
    """Until a worker has shown otherwise, it is safer to assume so."""
    known = [worker.may_be_llm_server for worker in dispatcher.workers if worker.has_been_ready]
    return any(known) or not known
