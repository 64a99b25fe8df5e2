"""Add the tuned parts to a wheel, where they can be built. snakeline works without either.

BUILD_SNAKELINE=plain builds neither, and BUILD_SNAKELINE=tuned fails unless both are built.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCES = Path(__file__).parent / "src"
SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
ENGINE = "snakeline/wire/http2/nghttp2_engine"
COLLECTOR = "snakeline/core/stories/collector"
LIBRARY = "libnghttp2.so.14"
C_FLAGS = "-O2 -fPIC -fno-plt -fwrapv -fvisibility=hidden -DNDEBUG"
MODULES_IN_A_FILE = 10
MOST_COMPILERS = 4  # A container may see far more cores than it has memory for.

# In a process of its own, as mypy exits when it is displeased. No other package's types are read,
# so that the same C is written on every machine.
TRANSLATE = """
import json, sys
from mypyc.build import mypycify

options = "--config-file= --no-site-packages --ignore-missing-imports --follow-imports=silent"
made = mypycify(options.split() + sys.argv[1:], multi_file=True, group_name="snakeline._compiled")
headers = ["build/snakeline"]
with open("modules.json", "w") as file:
    json.dump([(each.name, each.sources, each.include_dirs + headers) for each in made], file)
"""

# Much of the C handles errors. The compiler moves what it knows to be rare out of the way of the
# rest, which then needs less of the processor's cache.
RARE_ERRORS = '#include "CPy.h"\n' + "".join(
    f"__attribute__((cold)) __typeof__({name}) {name};\n"
    for name in ("CPy_AddTraceback", "CPy_AttributeError", "CPy_TypeErrorTraceback")
)


class CannotBuild(Exception):
    pass


def find_modules(pattern: str) -> set[Path]:
    found = SOURCES.glob(f"snakeline/{pattern}.py")
    return {path.relative_to(SOURCES) for path in found if path.stem != "__init__"}


def compile_hot_modules(tree: Path, patterns: list[str]) -> list[Path]:
    paths = sorted({path for pattern in patterns for path in find_modules(pattern)})
    _run(tree, sys.executable, "-c", TRANSLATE, *paths)
    _precompile_python_h(tree)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_COMPILERS)) as pool:
        begun = [
            (
                name.replace(".", "/"),
                [pool.submit(_compile, tree, c, includes) for c in _merge(tree, sources)],
            )
            for name, sources, includes in json.loads((tree / "modules.json").read_text())
        ]
        built = [_link(tree, name, *(each.result() for each in parts)) for name, parts in begun]
    return [*built, _link(tree, COLLECTOR, _compile_cython(tree, COLLECTOR))]


def _precompile_python_h(tree: Path) -> None:
    """Each module has a few lines of C of its own, and reading this header is most of their cost.

    GCC finds the result among the headers, but can use it only once in a file, and so needs a true
    header beside it. Other compilers read that, and may fail to precompile it.
    """
    header = "build/snakeline/Python.h"
    (tree / header).write_text(f'#include "{sysconfig.get_path("include")}/Python.h"\n')
    with suppress(CannotBuild):
        _compiler(tree, f"-I{sysconfig.get_path('include')}", "-x", "c-header", header)


def _merge(tree: Path, sources: list[str]) -> list[str]:
    """A module's file spends half its time on the same headers, so several are compiled as one."""
    modules = [each for each in sources if "__native_snakeline" in each]
    merged = [each for each in sources if each not in modules]
    for first in range(0, len(modules), MODULES_IN_A_FILE):
        merged.append(f"build/merged-{first}.c")
        included = modules[first : first + MODULES_IN_A_FILE]
        includes = "".join(f'#include "../{each}"\n' for each in included)
        (tree / merged[-1]).write_text(RARE_ERRORS + includes)
    return merged


def build_engine(tree: Path) -> list[Path]:
    module = _link(tree, ENGINE, _compile_cython(tree, ENGINE), "-lnghttp2", "-Wl,-rpath,$ORIGIN")
    library = _copy_library(module.parent)
    _run(tree, sys.executable, "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1])", module)
    return [module, *library]


def _copy_library(directory: Path) -> list[Path]:
    """With its licence, so that a wheel needs nothing from its machine. That is for Linux."""
    library = Path(_compiler(directory, f"-print-file-name={LIBRARY}").strip())
    if not library.is_absolute():
        return []
    (directory / "header.c").write_text("#include <nghttp2/nghttp2.h>")
    included = shlex.split(_compiler(directory, "-M", "header.c"))
    header = Path(next(each for each in included if each.endswith("/nghttp2.h"))).read_text()
    (licence := directory / "libnghttp2.LICENSE").write_text(header.partition("*/")[0] + "*/\n")
    return [shutil.copy(library, directory / LIBRARY), licence]


def _check_compiler(tree: Path) -> None:
    (tree / "check.c").write_text("#include <Python.h>")
    _compile(tree, "check.c", [])


def _compile_cython(tree: Path, name: str) -> str:
    _run(tree, sys.executable, "-m", "cython", "-I", Path(name).parent, f"{name}.pyx")
    return _compile(tree, f"{name}.c", [])


def _compile(tree: Path, source: str, includes: list[str]) -> str:
    headers = (f"-I{each}" for each in (*includes, sysconfig.get_path("include")))
    _compiler(tree, *headers, "-c", source, "-o", f"{source}.o")
    return f"{source}.o"


def _link(tree: Path, name: str, *inputs: str) -> Path:
    usual = shlex.split(sysconfig.get_config_var("LDSHARED"))[1:]
    flags = (each for each in usual if not each.startswith("-Wl,-rpath"))  # Of this machine.
    _compiler(
        tree, *flags, *shlex.split(os.environ.get("LDFLAGS", "")), "-o", name + SUFFIX, *inputs
    )
    return tree / (name + SUFFIX)


def _compiler(directory: Path, *arguments: str) -> str:
    compiler = os.environ.get("CC") or sysconfig.get_config_var("CC")
    command = f"{compiler} {C_FLAGS} {os.environ.get('CFLAGS', '')}"
    return _run(directory, *shlex.split(command), *arguments)


def _run(directory: Path, *command: str | Path) -> str:
    try:
        return subprocess.run(
            command, cwd=directory, capture_output=True, text=True, check=True
        ).stdout
    except subprocess.CalledProcessError as error:
        raise CannotBuild((error.stdout + error.stderr).strip() or error) from None
    except OSError as error:
        raise CannotBuild(error) from None


class Hook(BuildHookInterface):
    def initialize(self, version, build_data):
        self._scratch = tempfile.TemporaryDirectory()
        wish = os.environ.get("BUILD_SNAKELINE", "")
        if wish not in ("", "plain", "tuned"):
            self.app.abort(f"BUILD_SNAKELINE must be plain or tuned, not {wish}")
        patterns = self.config["hot-modules"]
        # A module that has moved would otherwise stop being compiled, and nobody would notice.
        if unmatched := [pattern for pattern in patterns if not find_modules(pattern)]:
            self.app.abort(f"no module matches these hot-modules: {', '.join(unmatched)}")
        if version == "editable" or wish == "plain":
            return
        tree = shutil.copytree(SOURCES, Path(self._scratch.name) / "src")
        parts = {
            "the nghttp2 engine": lambda: build_engine(tree),
            "the request path": lambda: compile_hot_modules(tree, patterns),
        }
        for name, build in parts.items():
            try:
                _check_compiler(tree)
                for file in build():
                    build_data["force_include"][str(file)] = str(file.relative_to(tree))
                build_data.update(pure_python=False, infer_tag=True)
            except CannotBuild as error:
                complain = self.app.abort if wish else self.app.display_warning
                complain(f"cannot build {name}: {error}")

    def finalize(self, version, build_data, artifact_path):
        self._scratch.cleanup()
