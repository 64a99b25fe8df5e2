"""Write a model to a file, for the workers of this program's own Pool to load."""

import os
import pickle
import sys
from pathlib import Path
from types import ModuleType

import cloudpickle

from snakeline.client.errors import StartError
from snakeline.runtime.methods import name_of
from snakeline.runtime.target import Target


def pack(target: Target, path: Path) -> None:
    """What workers can import goes by name. A script's or notebook's own code goes whole."""
    unfindable = _module_that_workers_cannot_import(target.thing)
    if unfindable is not None:
        cloudpickle.register_pickle_by_value(unfindable)
    try:
        with path.open("wb") as file:
            pickle.dump([os.path.abspath(entry) for entry in sys.path], file)  # noqa: PTH100
            cloudpickle.dump(target, file)
    except Exception as error:
        raise StartError(
            f"{name_of(target.thing)} cannot be sent to the workers: {error}. Its arguments, and "
            "the globals that it uses, go with it; make such things in its __init__ instead"
        ) from error
    finally:
        if unfindable is not None:
            cloudpickle.unregister_pickle_by_value(unfindable)


def _module_that_workers_cannot_import(thing: object) -> ModuleType | None:
    """As one that a test runner or a plug-in loader has loaded from a path."""
    name = getattr(thing, "__module__", None) or "__main__"
    top = name.partition(".")[0]
    if name == "__main__" or name in cloudpickle.list_registry_pickle_by_value():
        return None
    finders = [each for each in sys.meta_path if hasattr(each, "find_spec")]
    return None if any(each.find_spec(top, None) for each in finders) else sys.modules.get(name)
