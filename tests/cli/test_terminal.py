"""Nobody else's text steers the terminal, or passes for another's line."""

import logging
import re
import sys
from types import SimpleNamespace
from urllib.parse import quote

import pytest

import snakeline as library
from snakeline.app.log_handler import LogHandler
from tests.support import models
from tests.support.models import echoes
from tests.support.repository import RepositoryStandIn
from tests.support.running import command
from tests.support.standin import _send

CODES = "\x1b[2J\x1b]0;title\x07\x1b[8m\x9b2J\x85\x0b\x08\u2028\u202e\u2066[/red]"
HOSTILE = f"{CODES}\nsnakeline: FORGED\r[worker-7] FORGED\r\n\nsnakeline: FORGED"


def assert_inert(text):
    assert text.replace("\n", "").isprintable(), ascii(text)
    assert not re.search(r"^\s*(snakeline:|\[worker-7\]) FORGED", text, re.MULTILINE), text


def test_a_models_traceback(snakeline):
    running = snakeline("serve", f"{echoes.__name__}:complain", env=models.ENV)
    answer = running.http.post("/predict", json={"text": HOSTILE})
    assert answer.json()["message"].endswith(HOSTILE)
    running.close()
    said = "\n".join(running.stderr)
    assert "\n[worker-0] KeyError: 'inner'\n" in said
    assert "\n[worker-0] ValueError: cannot read \\x1b[2J" in said
    assert r"[worker-0]     | snakeline: FORGED\r[worker-7] FORGED\r" in running.stderr
    assert_inert(said)


def test_a_jobs_warning(with_jobs, worker):
    worker.script = lambda call: _send(call, 503, HOSTILE.encode())
    jobs = with_jobs("proxy", "--jobs", "--job-route", "/work", worker.url)
    running, job, *_ = jobs.running, *(jobs.run() for _ in range(12))
    running.said("FORGED")
    shown = running.command("explain", job).stdout
    running.close()
    assert_inert("\n".join([shown, *running.stderr, *running.stdout]))


def test_a_traceback_that_another_server_prints(snakeline):
    running = snakeline("serve", f"{echoes.__name__}:app", env=models.ENV)
    assert running.http.post("/", content=HOSTILE).status_code == 500
    running.said(r"^\[worker-0\] snakeline: FORGED", times=2)
    assert_inert("\n".join(running.stderr))


def test_a_pool_that_cannot_start(capsys):
    with pytest.raises(library.StartError, match="FORGED") as raised:
        library.Pool(echoes.Stillborn, kwargs={"text": HOSTILE})
    assert_inert(f"{raised.value}\n{capsys.readouterr().err}")


def test_ordinary_output_reads_well():
    scripts = "می\u200cخندد\t日本語\u3000👩\u200d🔬 10\xa0km"
    output = f"\x1b[1;32mINFO\x1b[0m {scripts}\n 50%\x1b[K\r100%\x08\x08\x1b[A\r\n"
    program = f"import sys; sys.stdout.buffer.write({output.encode()!r}); sys.exit(1)"
    flags = ("--listen", "127.0.0.1:0", "--admin", "off")
    said = command("run", *flags, "--", sys.executable, "-c", program, "{port}").stderr
    assert f"[worker-0] INFO {scripts}\n[worker-0]  50%\n[worker-0] 100%\n" in said


def test_snakelines_own_messages_and_tracebacks():
    written = []
    log = logging.Logger("own")
    log.addHandler(LogHandler(SimpleNamespace(write=written.append)))
    log.info("set these:", extra={"lines_to_copy": ["export A=1", "export B=2\nC"]})
    log.info("it said:\n%s", HOSTILE)
    log.info(HOSTILE)
    try:
        echoes.complain(HOSTILE)
    except ValueError as error:
        log.exception("internal error")
        log.error("internal errors", exc_info=ExceptionGroup(HOSTILE, [error]))
    assert written[0] == "snakeline: set these:\nexport A=1\nexport B=2\\nC"
    assert written[3].count("\nTraceback (most recent call last):\n  File") == 2
    assert_inert("\n".join(written))


def test_the_commands_and_the_access_log(proxy, gates, background):
    name = f"m{CODES.replace('/', '')}"
    worker = RepositoryStandIn(gates, {"bad"})
    worker.states[name] = "READY"
    try:
        running = proxy(worker, "--models-per-worker", 2, "--slots", 1)
        worker._load = lambda call, _: _send(call, 400, HOSTILE.encode()) or True
        for id_, model in enumerate([name, "bad"]):
            route = f"/v2/models/{quote(model, safe='')}/infer"
            running.http.post(route, json={}, headers={"X-Request-Id": f"[/red]{id_}"})
        asked = [["models"], ["models", "load", "bad"], ["status"], ["explain", "[/red]1"]]
        results = [background(running.command, *words) for words in asked]
        shown = [each.result().stdout + each.result().stderr for each in results]
        running.close()
    finally:
        worker.close()
    assert "FORGED" in shown[0] and "[/red]1" in shown[3]
    assert_inert("\n".join([*shown, *running.stderr, *running.stdout]))
