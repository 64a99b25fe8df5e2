"""What users are promised is pinned in surface.txt. Lines may be added to it, and none removed."""

import ast
import dis
import inspect
import re
from pathlib import Path

import pytest
import typer
from prometheus_client.parser import text_string_to_metric_families

import snakeline as package
from snakeline.admin.routes import AdminRoutes
from snakeline.cli import app
from snakeline.cli.models import USAGE
from snakeline.client.protocol import INDEX_VARIABLE
from snakeline.core.reasons import Ending
from snakeline.jobs.api import for_clients, for_workers
from snakeline.proxy.problems import for_ending
from snakeline.settings.schema import FLAGS, PoolSettings, TenantSettings
from tests.support.llm_standin import LlmStandIn
from tests.support.running import until

PIN = Path(__file__).with_name("surface.txt")
SOURCE = Path(package.__file__).parent
# These pass only between snakeline's own parts.
PRIVATE_HEADERS, PRIVATE_ROUTE = {"snakeline-from", "snakeline-size"}, "/dashboard/data"


def pinned():
    _, *parts = re.split(r"^\[(.+)\]$", PIN.read_text(), flags=re.M)
    return {
        section: lines.strip().splitlines()
        for section, lines in zip(parts[::2], parts[1::2], strict=True)
    }


def compare(section, found):
    __tracebackhide__ = True
    promised, found, complaints = set(pinned()[section]), set(found), []
    if gone := sorted(promised - found):
        complaints += ["Removing or renaming these breaks users' programs. Put them back:", *gone]
    if new := sorted(found - promised):
        complaints += [f"These are new promises. Add them to {PIN.name}, under [{section}]:", *new]
    if complaints:
        pytest.fail("\n".join(complaints))


def test_the_pin_is_sorted():
    for lines in pinned().values():
        assert lines == sorted(set(lines))


def commands():
    root = typer.main.get_command(app)
    return {"snakeline": root} | {f"snakeline {name}": each for name, each in root.commands.items()}


def test_commands():
    found = [f"snakeline models {usage}" for usage in USAGE.values()]
    found += [f"snakeline {flag}" for flag in app.info.context_settings["help_option_names"]]
    for name, command in commands().items():
        found.append(name)
        for parameter in command.params:
            if parameter.param_type_name == "argument":
                found.append(f"{name} ARGUMENT" + "..." * (parameter.nargs != 1))
            else:
                takes = "" if parameter.is_flag else " VALUE"
                found += [f"{name} {flag}{takes}" for flag in parameter.opts]
    compare("commands", found)


def test_settings_keys():
    tables = {"pools": PoolSettings, "tenants": TenantSettings}
    keys = [f"{name}.NAME.{key}" for name, table in tables.items() for key in table.model_fields]
    compare("settings keys", [*FLAGS, *keys])


def test_variables():
    found = [INDEX_VARIABLE, *(flag.variable for flag in FLAGS.values())]
    for command in commands().values():
        for names in (parameter.envvar or [] for parameter in command.params):
            found += [names] if isinstance(names, str) else names
    compare("variables", found)


def nodes(kind, *patterns):
    for path in (path for pattern in patterns for path in SOURCE.glob(pattern)):
        yield from (each for each in ast.walk(ast.parse(path.read_text())) if type(each) is kind)


def headers_written_as(form):
    files = "proxy/*.py", "jobs/**/*.py", "error_forms.py"
    values = (node.value for node in nodes(ast.Constant, *files))
    names = (each for each in values if isinstance(each, bytes) and re.fullmatch(form, each))
    return {name.decode().lower() for name in names} - PRIVATE_HEADERS


def test_request_headers():
    """The code writes a header's name in lower case where it looks one up."""
    form = rb"(snakeline|x|mm|idempotency|grpc)-[a-z-]+|authorization|traceparent"
    compare("request headers", headers_written_as(form))


def test_headers_that_are_added():
    """To answers, or to requests on their way to a worker. These are written with capitals."""
    compare("added headers", headers_written_as(rb"(Snakeline|Server|Retry|X)-[A-Z][A-Za-z-]+"))


def test_response_headers(snakeline, tmp_path):
    (tmp_path / "app.py").write_text("def model(): ...")
    http = snakeline("serve", "app:model", cwd=tmp_path).http
    responses = {
        "an answer": http.post("/predict", json={}).raise_for_status(),
        "an error": http.post("/predict", json={}, headers={"Snakeline-Timeout": "soon"}),
        "OPTIONS": http.options("/predict"),
    }
    compare(
        "response headers",
        (
            f"{name}, on {kind}"
            for kind, response in responses.items()
            for name in response.headers
            if name.startswith(("snakeline-", "x-", "server-"))
        ),
    )


def test_error_codes():
    errors = set(Ending) - {Ending.ANSWERED, Ending.CALLER_LEFT}
    problems = (for_ending(ending, PoolSettings()) for ending in errors)
    found = [f"{problem.code} {problem.status}" for problem in problems]
    for call in nodes(ast.Call, "**/*.py"):
        match ast.unparse(call.func).rpartition(".")[2], call.args:
            case "Problem" | "Refusal", [ast.Constant(status), ast.Constant(code), *_]:
                found.append(f"{code} {status}")
            case "failure", [ast.Constant(code), _] if code.isidentifier():  # Not a job's failure.
                found.append(f"{code}, from the Python client")
            case "problem", [_, ast.Constant(status), ast.Constant(code), *_]:
                found.append(f"{code} {status}")
    compare("error codes", found)


def test_admin_routes():
    routes = (route for route in AdminRoutes(None).app().routes if route.path != PRIVATE_ROUTE)
    compare(
        "admin routes",
        (f"{route.path_format} {method}" for route in routes for method in route.methods),
    )


def test_job_routes():
    routes = [(name, *route) for name, route in for_workers.ROUTES.items()]
    for name, route in for_clients.ROUTES.items():
        routes += [(name, method, route.takes_an_id) for method in route.methods]
    compare(
        "job routes",
        (f"/jobs/POOL/{name}{'/ID' * ids} {method.decode()}" for name, method, ids in routes),
    )


def test_metrics(snakeline, stand_ins, valkey, tmp_path, gates, request):
    """Labels show only on samples, so everything that has a metric is turned on."""
    plain, placing = stand_ins(2)
    request.addfinalizer((llm := LlmStandIn(gates)).close)
    (tmp_path / "all.toml").write_text(f"""
        state = "{valkey.url}"
        pools.plain = {{ proxy = "{plain.url}", route = "/", jobs = true, max_workers = 2 }}
        pools.llm = {{ proxy = "{llm.url}", route = "/llm" }}
        pools.placing = {{ proxy = "{placing.url}", route = "/models", models_per_worker = 1 }}
    """)
    running = snakeline("up", tmp_path / "all.toml")
    running.http.get("/", headers={"Snakeline-Timeout": "soon"})
    running.http.post("/work")
    until(lambda: running.pool("plain")["scaling"])
    found = []
    for family in text_string_to_metric_families(running.admin.get("/metrics").text):
        if family.name.startswith("snakeline_"):
            assert family.samples, f"have this test give {family.name} a sample"
            name = family.name + "_total" * (family.type == "counter")
            found.append(f"{name} {family.type}")
            found += [f"{name}{{{label}}}" for each in family.samples for label in each.labels]
    compare("metrics", found)


def parameters(name, function):
    """A line for each, so that one more is an addition. A number is its position."""
    yield name
    given = (each for each in inspect.signature(function).parameters.items() if each[0] != "self")
    for position, (key, parameter) in enumerate(given, 1):
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        shown = {
            parameter.POSITIONAL_ONLY: f"{position}{default}",
            parameter.POSITIONAL_OR_KEYWORD: f"{position}: {key}{default}",
            parameter.VAR_POSITIONAL: "*",
            parameter.KEYWORD_ONLY: f"{key}{default}",
            parameter.VAR_KEYWORD: "**",
        }
        yield f"{name}({shown[parameter.kind]})"


def members(name, kind):
    protocols = ("__call__", "__getattr__", "__getitem__", "__enter__", "__aenter__")
    for key, member in vars(kind).items():
        if inspect.isfunction(member) and (key in protocols or not key.startswith("_")):
            awaited = " (async)" * inspect.iscoroutinefunction(member)
            yield from (line + awaited for line in parameters(f"{name}.{key}", member))
        elif not key.startswith("_"):
            yield f"{name}.{key}"
    if inspect.isfunction(kind.__init__):
        for step in dis.get_instructions(kind.__init__):
            if step.opname == "STORE_ATTR" and not step.argval.startswith("_"):
                yield f"{name}.{step.argval}"


def test_the_python_api():
    only_returned = (package.Method, package.Remote)
    found = list(package.__all__)
    for name in package.__all__:
        thing = getattr(package, name)
        if inspect.isfunction(thing):
            found += parameters(name, thing)
        elif not inspect.isclass(thing):
            found += members(name, type(thing))
        else:
            found += members(name, thing)
            found += [f"{name} extends {base.__name__}" for base in thing.__mro__[1:-1]]
            if "__init__" in vars(thing) and thing not in only_returned:
                found += parameters(name, thing.__init__)
    compare("Python API", found)
