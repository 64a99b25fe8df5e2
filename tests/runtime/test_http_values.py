"""A Python model's arguments and results, as any HTTP client sees them."""

import base64
import io
import json
import pickle

import httpx
import numpy as np
import pytest

from snakeline.client.protocol import VALUE
from tests.support.running import until

FORM = "multipart/form-data; boundary=b"
PART = b'--b\r\nContent-Disposition: form-data; name="text"\r\n\r\n'
BOX = {"label": "cat", "corners": [1, 2], "seen": "2026-01-02"}


def npy(array):
    np.save(file := io.BytesIO(), array, allow_pickle=True)
    return file.getvalue()


def test_json_and_pydantic_models(typed):
    assert typed.http.post("/predict", json={"text": "é", "times": 2}).json() == "éé"
    assert typed.http.post("/move", json={"box": BOX}).json() == BOX | {"corners": [2, 3]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("kind", ["application/json", "application/x-www-form-urlencoded", ""])
def test_a_json_file_reads_the_same_however_it_was_saved_and_labelled(typed, encoding, kind):
    body = '\r\n {"text": "a=é&"}\r\n'.encode(encoding)
    answer = typed.http.post("/predict", content=body, headers={"Content-Type": kind})
    assert answer.json() == "a=é&"


@pytest.mark.parametrize(
    ("path", "arguments", "field"),
    [
        ("/predict", {}, "text"),
        ("/predict", {"text": 1}, "text"),
        ("/predict", {"text": "a", "times": 0}, "times"),
        ("/predict", {"text": "a", "time": 2}, "time"),
        ("/move", {"box": BOX | {"corners": [1, "x"]}}, "box.corners.1"),
        ("/reverse", {"data": "not base64!"}, "data"),
        ("/shout", {"file": "not base64!"}, "file"),
        ("/double", {"x": [[1], [2, 3]]}, "x"),
        ("/double", {"x": [1, None]}, "x"),
        ("/double", {"x": ["1"]}, "x"),
        ("/double", {"x": 1}, "x"),
        ("/brightest", {"images": [[1], [256]]}, "images.1"),
        ("/brightest", {"images": [[1.5]]}, "images.0"),
        ("/stats", {"scan": {"pixels": "x"}}, "scan.pixels"),
        ("/fail", {"how": "input"}, "how"),
    ],
)
def test_wrong_arguments_get_422_naming_the_field(typed, path, arguments, field):
    answer = typed.http.post(path, json=arguments)
    assert (answer.status_code, list(answer.json()["fields"])) == (422, [field])


@pytest.mark.parametrize(
    ("kind", "body", "words"),
    [
        ("application/json", b'{"text": ', "Invalid JSON"),
        ("application/json", b'"hi"', "must be a JSON object with text, times"),
        ("application/json", b'{"text": "\xff"}', "Invalid JSON"),
        ("application/json", b"[" * 100_000, "must be a JSON object"),
        ("application/json", b"", "text: Field required"),
        ("image/png", b"\x89PNG", "must be a JSON object, or a form"),
        ("multipart/form-data", b"--", "names no boundary"),
        (FORM, PART + b"half", "cut short"),
        (FORM, PART + b"hi\r\n--b\r\n", "cut short"),
        (FORM, b"--b\r\nA: b\r\n\r\nhi\r\n--b--", "name not found"),
        (FORM, (PART + b"\r\n") * 1001 + b"--b--", "over 1000 parts"),
        (VALUE.decode(), b"x", "cannot be read"),
        (VALUE.decode(), bytes(15) + b"\1" + b"7", "cannot be read"),
    ],
    ids=range(13),
)
def test_a_bad_body_gets_422_that_says_why(typed, kind, body, words):
    answer = typed.http.post("/predict", content=body, headers={"Content-Type": kind})
    assert answer.status_code == 422 and words in answer.json()["detail"]


def test_bytes_come_as_base64_as_the_body_or_as_an_upload(typed):
    data, post = bytes(range(256)) * 2000, typed.http.post
    answers = [
        post("/reverse", json={"data": base64.b64encode(data).decode(), "skip": 1}),
        post("/reverse", json={"data": base64.urlsafe_b64encode(data).decode(), "skip": 1}),
        post("/reverse?skip=1", content=data),
        post("/reverse", files={"data": data}, data={"skip": 1}),
    ]
    assert [answer.content == data[:0:-1] for answer in answers] == [True] * 4
    assert answers[0].headers["Content-Type"] == "application/octet-stream"


def test_a_file_keeps_its_name_and_type_and_they_stay_text(typed):
    answer = typed.http.post(
        "/shout", files={"file": ("é.txt", b"hi", "text/plain")}, data={"mode": "1"}
    )
    assert (answer.content, answer.headers["Content-Type"]) == (b"HI", "text/plain")
    assert answer.headers["Content-Disposition"] == "attachment; filename*=UTF-8''%C3%A9.txt"
    odd = {"content": "", "name": "a\r\nX-Evil: 1", "content_type": "b\r\nX-Evil: 1"}
    answer = typed.http.post("/shout", json={"file": odd})
    assert answer.status_code == 200 and "X-Evil" not in answer.headers


def test_a_form_carries_lists_and_json(typed):
    files = [("files", b"a"), ("files", b"bb")]
    answer = typed.http.post("/sizes", files=files, data={"tags": "7", "box": json.dumps(BOX)})
    assert answer.json() == {"sizes": [1, 2], "tags": ["7"], "box": BOX}
    assert typed.http.post("/predict", data={"text": "12", "times": "2"}).json() == "1212"
    assert typed.http.post("/predict", files={"text": (None, "")}).json() == ""
    assert typed.http.post("/reverse", files={"data": (None, b"\xff\0")}).content == b"\0\xff"


def test_arrays_come_as_lists_or_as_npy(typed):
    post = typed.http.post
    assert post("/double", json={"x": [[1, 2.5]]}).json() == [[2, 5]]
    assert post("/double", content=npy(np.arange(3))).json() == [0, 2, 4]
    assert post("/double", files={"x": npy(np.array([np.nan]))}).json() == [None]
    assert post("/brightest", json={"images": [[1], [[255]]]}).json() == 255
    assert post("/stats", json={"scan": {"pixels": [[1, 2]]}}).json() == {"total": 3, "row": [1, 2]}


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_nothing_is_unpickled(typed, tmp_path):
    trap = Trap(tmp_path / "sprung")
    mark = b"12345678"
    text = json.dumps([[{mark.hex(): [0, 8, "array", "|O", [1]]}], {}]).encode()
    for kind, body in [
        ("application/octet-stream", npy(np.array([trap]))),
        ("application/x-python-pickle", pickle.dumps(trap)),
        (VALUE.decode(), pickle.dumps(trap)),
        (VALUE.decode(), mark + len(text).to_bytes(8) + text + bytes(8)),
    ]:
        answer = typed.http.post("/double", content=body, headers={"Content-Type": kind})
        assert answer.status_code == 422
    assert not trap.path.exists()


@pytest.mark.parametrize(
    ("how", "name"),
    [
        ("key", "KeyError"),
        ("exit", "SystemExit"),
        ("stop", "StopIteration"),
        ("result", "TypeError"),
        ("file", "TypeError"),
    ],
)
def test_an_exception_gets_500_and_the_worker_lives(typed, how, name):
    answer = typed.http.post("/fail", json={"how": how}, headers={"X-Request-Id": f"id-{how}"})
    assert (answer.status_code, answer.json()["exception"]) == (500, name)
    assert "zoo.py" not in answer.text
    typed.said(f"Typed.fail failed on request id-{how}:")
    causes = {"result": "type lock cannot be sent", "file": "bytes-like object is required"}
    typed.said(causes.get(how, r'zoo.py", line \d+, in fail'))
    assert typed.http.post("/echo", json={"value": 1}).json() == 1
    assert typed.workers()["worker-0"]["restarts"] == 0


def test_only_marked_methods_are_served(typed):
    answer = typed.http.post("/private")
    assert answer.status_code == 404 and "POST /predict, POST /echo" in answer.json()["detail"]
    assert typed.http.get("/predict").status_code == 405
    assert "strip_route" in typed.http.post("/v1/predict").text


def test_a_generator_streams_json_lines_as_they_come(typed, gate):
    held = gate()
    with typed.http.stream("POST", "/count", json={"to": 2, "gate": held.name}) as answer:
        assert answer.headers["Content-Type"] == "application/x-ndjson"
        lines = map(json.loads, answer.iter_lines())
        assert next(lines)["corners"] == [0, 0]
        held.open()
        assert [line["corners"] for line in lines] == [[1, 1]]
    assert typed.http.post("/count", json={"to": 0}).content == b""
    assert typed.http.post("/sound").content == b"\0\1\xff"


def test_a_generator_streams_events_and_ends_in_an_error_event(typed):
    accept = {"Accept": "text/event-stream"}
    answer = typed.http.post("/count", json={"to": 3, "fail_at": 1}, headers=accept)
    item, error, _ = answer.text.split("\n\n")
    assert json.loads(item.removeprefix("data: "))["label"] == "a\nb"
    assert json.loads(error.removeprefix("event: error\ndata: "))["message"] == "stuck at 1"


def test_json_lines_are_cut_off_after_an_error(typed):
    assert typed.http.post("/count", json={"to": 3, "fail_at": 0}).status_code == 500
    lines = []
    with (
        pytest.raises(httpx.RemoteProtocolError),
        typed.http.stream("POST", "/count", json={"to": 3, "fail_at": 1}) as answer,
    ):
        lines.extend(answer.iter_lines())
    assert json.loads(lines[1])["exception"] == "RuntimeError"


def test_a_generator_stops_when_its_caller_leaves(typed, tmp_path):
    with typed.http.stream("POST", "/forever", json={"note": str(tmp_path / "closed")}) as answer:
        assert next(answer.iter_lines()) == "1"
    until((tmp_path / "closed").exists)


def test_openapi_follows_the_hints(typed):
    document = typed.http.get("/openapi.json").json()
    operations = {path: each["post"] for path, each in document["paths"].items()}
    taken = operations["/predict"]["requestBody"]["content"]["application/json"]["schema"]
    assert taken["required"] == ["text"] and taken["properties"]["times"]["minimum"] == 1
    assert operations["/predict"]["description"] == "Repeats the text."
    form = operations["/sizes"]["requestBody"]["content"]["multipart/form-data"]["schema"]
    assert form["properties"]["files"]["items"]["format"] == "binary"
    line = operations["/count"]["responses"]["200"]["content"]["application/x-ndjson"]["schema"]
    assert "corners" in document["components"]["schemas"][line["$ref"].split("/")[-1]]["required"]


@pytest.mark.parametrize("content", [b'{"a": 1}', b"{\\rtf1 text}"])
def test_a_file_that_starts_like_json_is_still_the_file(typed, content):
    assert typed.http.post("/reverse?skip=0", content=content).content == content[::-1]


def test_an_argument_in_the_query_is_not_dropped_beside_json(typed):
    answer = typed.http.post("/predict?times=3&trace=1", json={"text": "a"})
    assert (answer.status_code, list(answer.json()["fields"])) == (422, ["times"])
