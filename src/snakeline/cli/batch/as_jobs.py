"""Run the lines through the Batch API, so that they go on while the command is stopped."""

import hashlib
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import IO, Any

import httpx

from snakeline.cli.batch.lines import Input, Line
from snakeline.cli.batch.results import Results, read_result
from snakeline.cli.batch.server import Server
from snakeline.core.text import inert
from snakeline.settings.errors import SetupError

WHEN_STOPPED = "the batch goes on in the server"
MOST_LINES, MOST_BYTES = 50_000, 100 * 2**20  # Of one batch.
WINDOW = "7d"
_ENDS = ("completed", "failed", "expired", "cancelled")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5


class _Part:
    """Lines of one url that fit in one batch. They are kept on disk."""

    def __init__(self, url: str, file: IO[bytes]) -> None:
        self.url, self.file = url, file
        self.numbers: list[int] = []  # In the input.

    def add(self, line: Line) -> None:
        head = json.dumps({"custom_id": line.custom_id, "method": "POST", "url": line.url})
        self.file.write(b'%b,"body":%b}\n' % (head[:-1].encode(), line.body))
        self.numbers.append(line.number)

    @property
    def is_full(self) -> bool:
        return len(self.numbers) >= MOST_LINES or self.file.tell() >= MOST_BYTES


def run(given: Input, results: Results, server: Server, show: Callable[[int], None]) -> None:
    """A file beside the output names the batch that is under way."""
    note = results.path.with_name(f"{results.path.name}.batch")
    digest = hashlib.sha256(ascii(given.ids).encode()).hexdigest()
    tried: set[str] = set()

    def collect(id_: str, numbers: list[int]) -> None:
        before = len(results.succeeded | tried)
        batch = _until_ended(server, id_, lambda ended: show(before + ended))
        for file in filter(None, (batch["output_file_id"], batch["error_file_id"])):
            tried.update(_download(server, file, results))
        note.unlink(missing_ok=True)
        _delete_files(server, batch)
        _check(batch, given, numbers)

    if under_way := _under_way(note, digest, server):
        collect(under_way, [])
    for part in _parts(given, results.succeeded | tried):
        id_ = _submit(server, part)
        try:
            note.write_text(json.dumps({"batch": id_, "input": digest}))
        except OSError as error:
            server.call("POST", f"/v1/batches/{id_}/cancel")
            raise SetupError(f"cannot write {note}: {error.strerror}") from None
        collect(id_, part.numbers)


def _under_way(note: Path, digest: str, server: Server) -> str | None:
    """That of an earlier run. It is given up if the input has changed since."""
    with suppress(OSError, ValueError, LookupError):
        noted = json.loads(note.read_text())
        route = f"/v1/batches/{noted['batch']}"
        if noted["input"] != digest:
            server.call("POST", f"{route}/cancel")
        elif (found := server.call("GET", route)).is_success:
            is_void = found.json()["status"] == "failed"
            return None if is_void else str(noted["batch"])
        elif found.status_code != 404:
            raise server.refusal(found)
    return None


def _parts(given: Input, skipped: set[str]) -> Iterator[_Part]:
    urls = dict.fromkeys(line.url for line in given if line.custom_id not in skipped)
    for url in urls:
        lines = (line for line in given if line.url == url and line.custom_id not in skipped)
        while (first := next(lines, None)) is not None:
            with tempfile.TemporaryFile() as file:
                (part := _Part(url, file)).add(first)
                while not part.is_full and (line := next(lines, None)) is not None:
                    part.add(line)
                yield part


def _submit(server: Server, part: _Part) -> str:
    part.file.flush()
    upload = {"data": {"purpose": "batch"}, "files": {"file": ("batch.jsonl", part.file)}}
    file = server.ask("POST", "/v1/files", **upload)
    asked = {"input_file_id": file["id"], "endpoint": part.url, "completion_window": WINDOW}
    try:
        return str(server.ask("POST", "/v1/batches", json=asked)["id"])
    except SetupError:
        server.call("DELETE", f"/v1/files/{file['id']}")
        raise


def _until_ended(server: Server, id_: str, show: Callable[[int], None]) -> dict[str, Any]:
    pause = _FIRST_PAUSE
    while (batch := server.ask("GET", f"/v1/batches/{id_}"))["status"] not in _ENDS:
        show(batch["request_counts"]["completed"] + batch["request_counts"]["failed"])
        time.sleep(pause := min(2 * pause, _LONGEST_PAUSE))
    return batch


def _download(server: Server, file: str, results: Results) -> Iterator[str]:
    """Add each result, and give its custom_id. A file that has expired is passed over."""
    with closing(server.call("GET", f"/v1/files/{file}/content", stream=True)) as answer:
        if answer.status_code == 404:
            return
        if answer.is_error:
            raise server.refusal(answer)
        rest = bytearray()
        try:
            for data in answer.iter_bytes():  # Its own lines would also end at U+2028.
                rest += data
                if b"\n" in data:
                    *whole, rest = rest.split(b"\n")
                    for text in whole:
                        results.add(result := read_result(text))
                        yield result.custom_id
        except httpx.HTTPError as error:
            raise server.unreachable(error) from None


def _delete_files(server: Server, batch: dict[str, Any]) -> None:
    """They would count against what their owner may store."""
    for field in ("input_file_id", "output_file_id", "error_file_id"):
        if batch[field]:
            server.call("DELETE", f"/v1/files/{batch[field]}")


def _check(batch: dict[str, Any], given: Input, numbers: list[int]) -> None:
    if batch["errors"]:
        first = batch["errors"]["data"][0]
        if first["line"] and numbers:
            raise given.fault(numbers[first["line"] - 1], inert(first["message"]))
        raise SetupError(inert(first["message"]))
    if batch["status"] != "completed":
        raise SetupError(f"the batch is {batch['status']}; run this again to go on")
