"""The real command line takes each command in the docs, and the real loader each settings file.

Those that need only files run to their end. The others stop where they would serve or send.
"""

import gzip
import io
import json
import re
import shlex
import sys
import tomllib
from unittest.mock import Mock

import pytest

from snakeline.settings import load
from snakeline.settings.checks import idle_settings
from tests.docs.pages import COMMAND_LINE, PAGES, ROOT, blocks, commands, prose
from tests.support.running import clean_env

LOGS = ROOT / "tests" / "lab" / "logs"
BENTOML_LOG = (LOGS / "bentoml.log").read_bytes()
ACCESS_LINE = {"time": "2026-12-25T09:36:01.460Z", "worker": "worker-0", "work_ms": 202.9}
ONE_POOL = '[pools.default]\nserve = "app:Model"\n'
FILES = {
    "request.json": b"{}",
    "in.jsonl": b"{}",
    "questions.jsonl": b"{}",
    "headers.txt": b"X-Team: search\n",
    "snakeline.toml": ONE_POOL.encode(),
    "server.log": BENTOML_LOG,
    "server.log.1.gz": gzip.compress(BENTOML_LOG),
    "requests.csv": b"worker,start,duration\na,0,2\na,1,3\nb,5,2\n",
    "access.jsonl": json.dumps(ACCESS_LINE).encode(),
    "AzureLLMInferenceTrace_conv.csv": b"TIMESTAMP,ContextTokens,GeneratedTokens\n"
    b"2023-11-16 18:15:46.680590,374,44\n",
}
PLACEHOLDERS = {
    "URL": "http://127.0.0.1:3000/predict",
    "$KEY": "a-key",
    "WORKER...": "127.0.0.1:8000",
    "/tmp/ray/session_latest/logs/serve/replica_*.log": str(LOGS / "ray-replicas.log"),
}
# What is added to keep each short, and what it must print.
RUN = {
    "--version": ([], "snakeline "),
    "analyze": ([], "One queue"),
    "simulate": (["--requests", "100"], "mean wait"),
}
# Where each has checked all that it was given, and would begin its work.
STOPPED = {
    "demo": "demo.show.run_demo",
    "probe": "lab.probe.sending.send",
    "batch": "cli.batch.server.Server.call",
    "move-jobs": "jobs.valkey.move.move_jobs",
    **dict.fromkeys(("serve", "run", "proxy", "up"), "app.application.run"),
    **dict.fromkeys(
        ("status", "usage", "explain", "drain", "resume", "scale", "models", "restart", "reload"),
        "cli.admin_client.AdminClient.call",
    ),
}


class Accepted(BaseException):
    """Raised in place of a command's work."""


def in_the_docs(wanted):
    found = [
        pytest.param([PLACEHOLDERS.get(w, w) for w in words], id=f"{name}: {shlex.join(words)}")
        for name in PAGES
        for words in commands(name, "snakeline")
        if wanted(words[0])
    ]
    assert found  # Otherwise pytest would only skip the test.
    return found


@pytest.fixture
def readers_files(monkeypatch, tmp_path):
    for name, content in FILES.items():
        (tmp_path / name).write_bytes(content)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.environ", clean_env())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(BENTOML_LOG))))


@pytest.mark.parametrize("words", in_the_docs(lambda verb: verb in RUN))
def test_a_command_runs(words, readers_files, capsys):
    shortening, expected = RUN[words[0]]
    assert not COMMAND_LINE.main([*words, *shortening], standalone_mode=False)
    printed = capsys.readouterr().out
    assert expected in printed
    assert "the queue only grows" not in printed


@pytest.mark.parametrize("words", in_the_docs(lambda verb: verb not in RUN))
def test_a_command_is_accepted(words, readers_files, monkeypatch):
    work = Mock(side_effect=Accepted)
    stop = "app.application.check_files" if "--check" in words else STOPPED[words[0]]
    monkeypatch.setattr(f"snakeline.{stop}", work)

    with pytest.raises(Accepted):
        COMMAND_LINE.main(words, standalone_mode=False)
    if stop == "app.application.run":
        assert idle_settings(work.call_args.args[0]) == []


def flags_of(*verbs):
    params = (each for verb in verbs for each in COMMAND_LINE.commands[verb].params)
    return {"--help", *(flag for each in params for flag in each.opts)}


def test_commands_in_sentences_have_the_flags_that_they_are_given():
    given = {
        (name, verb, flag)
        for name in PAGES
        for verb, rest in re.findall(r"`snakeline\s+([a-z][\w-]*)([^`]*)`", prose(name))
        for flag in [None, *re.findall(r"\s(--?\w[\w-]*)", rest.partition(" -- ")[0])]
    }
    assert any(flag for *_, flag in given)
    for name, verb, flag in given:
        assert flag in {None, *flags_of(verb)}, f"{name}: {verb} has no {flag}"


@pytest.mark.parametrize("verb", ["analyze", "probe", "simulate"])
def test_a_commands_page_names_only_flags_that_exist(verb):
    others = {"--access-log", "--data-binary"}  # Of a dispatcher, and of curl.
    named = set(re.findall(r"`(--[\w-]+)", prose(f"{verb}.md"))) - others
    assert named and named <= flags_of(verb)


@pytest.mark.parametrize(
    "text", [pytest.param(text, id=name) for name in PAGES for text in blocks(name, "toml")]
)
def test_a_settings_file_loads(text, tmp_path):
    if not tomllib.loads(text).keys() & {"pools", "models"}:  # Only the top of a file is shown.
        text += ONE_POOL
    pools = tomllib.loads(text).get("pools", {})
    for pool in pools.values():
        (tmp_path / pool.get("directory", ".")).mkdir(exist_ok=True)
    (tmp_path / "snakeline.toml").write_text(text)

    variables = {name: f"value-of-{name}" for name in re.findall(r"\$\{(\w+)", text)}
    settings = load.from_file(tmp_path / "snakeline.toml", {}, variables)
    names = [getattr(pool, "name", name) for name, pool in settings.pools.items()]
    assert names == [*pools, *tomllib.loads(text).get("models", ())]
    assert idle_settings(settings) == []
