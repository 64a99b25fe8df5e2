"""Build the tuned HTTP/2 engine, if there are a compiler and libnghttp2. Else h2 serves.

As a script it builds the engine in place, and fails if it cannot.
"""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCES = Path(__file__).parent / "src"
ENGINE = SOURCES / "snakeline/wire/http2/nghttp2_engine.pyx"
BUILT = ENGINE.with_suffix(sysconfig.get_config_var("EXT_SUFFIX"))
LIBRARY = "libnghttp2.so.14"


class CannotBuild(Exception):
    pass


def build_engine(directory: Path) -> Path:
    code, module = directory / "engine.c", directory / BUILT.name
    _run(sys.executable, "-m", "cython", "-I", ENGINE.parent, "-o", code, ENGINE)
    linking = shlex.split(sysconfig.get_config_var("LDSHARED"))[1:]
    linking += [*shlex.split(os.environ.get("LDFLAGS", "")), "-lnghttp2", "-Wl,-rpath,$ORIGIN"]
    _compile("-O2", "-fPIC", f"-I{sysconfig.get_path('include')}", code, "-o", module, *linking)
    return module


def copy_library(directory: Path) -> list[Path]:
    """With its licence, so that a wheel needs nothing from its machine. That is for Linux."""
    library = Path(_compile(f"-print-file-name={LIBRARY}").strip())
    if not library.is_absolute():
        return []
    (directory / "header.c").write_text("#include <nghttp2/nghttp2.h>")
    included = _compile("-M", directory / "header.c").split()
    header = Path(next(each for each in included if each.endswith("/nghttp2.h"))).read_text()
    (licence := directory / "libnghttp2.LICENSE").write_text(header.partition("*/")[0] + "*/\n")
    return [shutil.copy(library, directory / LIBRARY), licence]


def build_in_place() -> None:
    with tempfile.TemporaryDirectory(dir=ENGINE.parent, prefix=".building") as scratch:
        build_engine(Path(scratch)).replace(BUILT)  # At once, as it may be in use.


def _compile(*arguments: object) -> str:
    compiler = os.environ.get("CC") or sysconfig.get_config_var("CC")
    return _run(*shlex.split(f"{compiler} {os.environ.get('CFLAGS', '')}"), *arguments)


def _run(*command: object) -> str:
    try:
        return subprocess.check_output([*map(str, command)], stderr=subprocess.PIPE, text=True)
    except subprocess.CalledProcessError as error:
        raise CannotBuild(error.stderr) from None
    except OSError as error:
        raise CannotBuild(error) from None


class Hook(BuildHookInterface):
    def initialize(self, version, build_data):
        self._scratch = tempfile.TemporaryDirectory()
        try:
            if version != "editable":
                scratch, home = Path(self._scratch.name), ENGINE.parent.relative_to(SOURCES)
                for file in (build_engine(scratch), *copy_library(scratch)):
                    build_data["force_include"][str(file)] = str(home / file.name)
                build_data.update(pure_python=False, infer_tag=True)
            elif not BUILT.exists():
                build_in_place()
        except CannotBuild as error:
            self.app.display_warning(f"HTTP/2 will use h2, as nghttp2 cannot be built: {error}")

    def finalize(self, version, build_data, artifact_path):
        self._scratch.cleanup()


if __name__ == "__main__":
    try:
        build_in_place()
    except CannotBuild as error:
        sys.exit(str(error))
