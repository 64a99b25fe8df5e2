"""One queue for model servers: each request goes to the next free worker."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# Workers import this package too, so each name is loaded only when it is asked for.
_HOMES = {
    "Error": "client.errors",
    "File": "client.file",
    "InvalidInput": "client.errors",
    "Method": "client.remote",
    "ModelError": "client.errors",
    "Pool": "pool.pool",
    "Remote": "client.remote",
    "StartError": "client.errors",
    "Timed": "client.calling",
    "api": "runtime.methods",
    "connect": "client.remote",
    "context": "client.context",
}
__all__ = [
    "Error",
    "File",
    "InvalidInput",
    "Method",
    "ModelError",
    "Pool",
    "Remote",
    "StartError",
    "Timed",
    "api",
    "connect",
    "context",
]

if TYPE_CHECKING:
    from snakeline.client.calling import Timed
    from snakeline.client.context import context
    from snakeline.client.errors import Error, InvalidInput, ModelError, StartError
    from snakeline.client.file import File
    from snakeline.client.remote import Method, Remote, connect
    from snakeline.pool.pool import Pool
    from snakeline.runtime.methods import api
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'snakeline' has no attribute {name!r}")
        found = globals()[name] = getattr(import_module(f"snakeline.{_HOMES[name]}"), name)
        return found

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
