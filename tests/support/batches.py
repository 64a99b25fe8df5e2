"""A client of the routes for files and batches."""

import json

import pytest

from tests.support.jobs import answering
from tests.support.running import until

ENDS = ("completed", "failed", "expired", "cancelled")
only_sqlite = pytest.mark.parametrize("job_store", ["sqlite"], indirect=True)


def line(custom_id, body=None, url="/work", **changes):
    body = {"id": custom_id} if body is None else body
    request = {"custom_id": custom_id, "method": "POST", "url": url, "body": body} | changes
    return json.dumps(request, ensure_ascii=False) + "\n"


def lines(count, **body):
    return "".join(line(f"n{n}", {"id": f"n{n}", **body}) for n in range(count))


def echoing(worker):
    """The stand-in answers with the body, which may name a gate to wait at and a status."""

    def script(call):
        body = json.loads(call.body)
        if "gate" in body:
            worker.gates[body["gate"]].wait()
        text = json.dumps(body, indent=1).encode()
        return answering(b"application/json", text, body.get("status", 200))(call)

    worker.script = script
    return worker


def ids_seen_by(*workers):
    return [json.loads(call.body).get("id") for worker in workers for call in worker.calls]


class Batches:
    def __init__(self, running, base="", key=None, host=None):
        self.running = running
        self._base = f"{base}/v1"
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._headers |= {"Host": host} if host else {}

    def call(self, method, route, **options):
        url = f"{self._base}/{route}"
        return self.running.http.request(method, url, headers=self._headers, **options)

    def get(self, route, **query):
        return self.call("GET", route, params=query).raise_for_status().json()

    def try_upload(self, content, **fields):
        content = content.encode() if isinstance(content, str) else content
        fields = {"purpose": "batch"} | fields
        return self.call("POST", "files", data=fields, files={"file": ("in.jsonl", content)})

    def upload(self, content, **fields):
        return self.try_upload(content, **fields).raise_for_status().json()["id"]

    def try_create(self, file, endpoint="/work", **more):
        asked = {"input_file_id": file, "endpoint": endpoint, "completion_window": "24h"}
        return self.call("POST", "batches", json=asked | more)

    def start(self, content, endpoint="/work", **more):
        answer = self.try_create(self.upload(content), endpoint, **more)
        return answer.raise_for_status().json()["id"]

    def until(self, id_, *statuses, **counts):
        """By default, until it ends."""

        def look():
            batch = self.get(f"batches/{id_}")
            is_met = batch["status"] in (statuses or ENDS)
            return is_met and counts.items() <= batch["request_counts"].items() and batch

        return until(look, 60, 0.02)

    def run(self, content, endpoint="/work", **more):
        return self.until(self.start(content, endpoint, **more))

    def cancel(self, id_):
        return self.call("POST", f"batches/{id_}/cancel")

    def content(self, file):
        return self.call("GET", f"files/{file}/content").raise_for_status().content

    def results(self, batch, kind="output"):
        file = batch[f"{kind}_file_id"]
        return [json.loads(each) for each in self.content(file).splitlines()] if file else []

    def endings(self, batch):
        """Each line's status, or else its error's code. No line may have two."""
        found = [*self.results(batch), *self.results(batch, "error")]
        endings = {
            each["custom_id"]: each["error"]["code"]
            if each["error"]
            else each["response"]["status_code"]
            for each in found
        }
        assert len(endings) == len(found) == batch["request_counts"]["total"]
        return endings

    def faults(self, content, endpoint="/work"):
        batch = self.run(content, endpoint)
        assert batch["status"] == "failed"
        return [(error["line"], error["code"]) for error in batch["errors"]["data"]]
