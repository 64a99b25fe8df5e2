"""How a file is read, and what is said of one that is wrong."""

import codecs

from tests.support.batches import line, lines, only_sqlite

pytestmark = only_sqlite


def test_a_file_reads_the_same_however_it_was_saved(serving):
    batches = serving()
    bodies = {"a": {"text": "é\u2028😀" * 20_000}, "b": {"text": "two"}}
    clean = "".join(line(*each) for each in bodies.items())
    windows = clean.replace("\n", "\r\n")
    saved = [
        codecs.BOM_UTF8 + windows.encode(),
        codecs.BOM_UTF16_LE + windows.encode("utf-16-le"),
        codecs.BOM_UTF16_BE + clean.encode("utf-16-be"),
        "\n \t\n" + clean.replace("\n", "\n\n"),
        clean.replace("\n", "\r"),
        clean.replace("\n", "\n\ufeff"),
        clean.rstrip(),
    ]
    for content in saved:
        results = batches.results(batches.run(content))
        assert {each["custom_id"]: each["response"]["body"] for each in results} == bodies


def test_each_bad_line_is_named_by_its_number_and_nothing_runs(serving, worker):
    batches = serving("--job-size-limit", "1KiB")
    cases = [
        (line("a"), None),
        ("\r\n", None),
        ('{"custom_id": "b",\n', "invalid_json_line"),
        ("[1]\n", "invalid_json_line"),
        (line("a").replace('"a"', '"\\u0061"'), "duplicate_custom_id"),
        (line(None), "missing_required_parameter"),
        (line(7), "invalid_custom_id"),
        (line("c", url="/other"), "invalid_url"),
        (line("d", method="GET"), "invalid_method"),
        (line("e", {"stream": True}), "invalid_request"),
        (line("f", {"text": "x" * 2000}), "line_too_large"),
        (line("g", {"text": "x" * 200_000}), "line_too_large"),
        (line("h", {"stream": False}), None),
    ]
    content = "".join(text for text, _ in cases).encode() + line("é").encode("cp1252")
    wanted = [(number, code) for number, (_, code) in enumerate(cases, 1) if code]
    assert batches.faults(content) == [*wanted, (14, "invalid_json_line")]
    assert batches.faults(lines(1).encode("utf-16") + b"{") == [(2, "invalid_json_line")]
    assert batches.faults(lines(2).encode("utf-32") + b"more") == [(3, "invalid_json_line")]
    for binary in (b"\0\0\0 ftypisom\0\0\2\0isomiso2", b"\0" * 64 + lines(1).encode()):
        assert batches.faults(binary) == [(1, "invalid_json_line")]
    assert batches.faults("\n\n") == batches.faults("") == [(None, "empty_file")]
    assert len(batches.faults("x\n" * 500)) == 100
    assert not worker.calls


def test_bad_calls_are_refused_in_openais_form(serving, raw):
    batches = serving("--body-limit", "1MiB")
    file = batches.upload(lines(1))
    cut = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n{}'
    form = {"Content-Type": "multipart/form-data; boundary=b"}
    paths = ("work", "/a/../b", "/a/%2e%2e/b", "/a?b", "/a\r\nX: y", "/a b", "//a", "/é")
    refusals = [
        *(batches.try_create(file, path) for path in paths),
        *(batches.try_create(file, completion_window=each) for each in ("24", "0s", "99d", 24)),
        batches.try_create(file, metadata={"a": 1}),
        batches.try_create(file, output_expires_after={"anchor": "created_at", "seconds": 0}),
        batches.call("POST", "batches", content=b"{"),
        batches.call("POST", "files", json={}),
        batches.call("GET", "batches?limit=101"),
        batches.try_upload("", purpose="fine-tune"),
        batches.running.http.post("/v1/files", content=cut, headers=form),
        batches.running.http.post("/v1/files", content=b"no form", headers=form),
    ]
    assert {(each.status_code, each.json()["error"]["type"]) for each in refusals} == {
        (400, "invalid_request_error")
    }
    assert [each["id"] for each in batches.get("files")["data"]] == [file]
    assert batches.try_create("file-none").json()["error"]["code"] == "unknown_file"
    assert batches.call("PUT", "files").status_code == 405
    head = b"POST /v1/files HTTP/1.1\r\nHost: t\r\nContent-Length: 2000000\r\n\r\n"
    assert raw(batches.running, head).answer().status == 413
