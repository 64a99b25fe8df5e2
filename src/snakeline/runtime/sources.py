"""List the user's source files as they are loaded, so that a reload can tell if one was edited."""

import json
import os
import site
import sysconfig
from contextlib import suppress
from hashlib import sha256
from importlib.machinery import SourceFileLoader
from importlib.util import cache_from_source
from pathlib import Path
from types import CodeType

from snakeline.client.protocol import SOURCES_VARIABLE


def note_from_now_on(target: str) -> None:
    """Installed packages are left out, except for the one that holds the target."""
    if (source_list := os.environ.pop(SOURCES_VARIABLE, None)) is None:
        return
    package = target.partition(":")[0].partition(".")[0]
    libraries = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    usual = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, fullname: str) -> CodeType | None:
        path, top = loader.path, fullname.partition(".")[0]
        if top == package or not (top == "snakeline" or path.startswith(libraries)):
            source = loader.get_data(path)
            with suppress(OSError), Path(source_list).open("a") as file:
                file.write(json.dumps([path, sha256(source).hexdigest()]) + "\n")
            if _may_be_cached_wrongly(path):
                return loader.source_to_code(source, path)
        return usual(loader, fullname)

    SourceFileLoader.get_code = get_code  # type: ignore[assignment]


def _may_be_cached_wrongly(path: str) -> bool:
    """Python's cache misses an edit that keeps the size, if it is made within the same second."""
    with suppress(OSError):
        edited, cached = Path(path).stat().st_mtime, Path(cache_from_source(path)).stat().st_mtime
        return 0 <= edited - cached < 1
    return False
