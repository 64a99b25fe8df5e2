"""Clients of the job routes: one that submits, and one that asks for work as RunPod's SDK does."""

from tests.support.running import client, until

FINAL = ("COMPLETED", "FAILED", "CANCELLED", "TIMED_OUT")


def answering(content_type, body, status=200):
    """A script for a stand-in."""

    def script(call):
        head = b"HTTP/1.1 %d X\r\nContent-Type: %b\r\nContent-Length: %d\r\n\r\n"
        call.sock.sendall(head % (status, content_type, len(body)) + body)
        return True

    return script


class Jobs:
    def __init__(self, running, pool="default", key=None):
        self.running = running
        self._headers = {"X-API-Key": key} if key else {}
        self.base = f"/jobs/{pool}"

    def get(self, route, headers=None, **options):
        headers = self._headers | (headers or {})
        return self.running.http.get(f"{self.base}/{route}", headers=headers, **options)

    def post(self, route, headers=None, **options):
        headers = self._headers | (headers or {})
        return self.running.http.post(f"{self.base}/{route}", headers=headers, **options)

    def run(self, given=None, **more):
        answer = self.post("run", json={"input": {} if given is None else given, **more})
        return answer.raise_for_status().json()["id"]

    def run_once(self, key, given):
        """Returns the job's id, or the status of a refusal."""
        answer = self.post("run", json={"input": given}, headers={"Idempotency-Key": key})
        return answer.json()["id"] if answer.is_success else answer.status_code

    def status(self, job):
        return self.get(f"status/{job}").raise_for_status().json()

    def until(self, job, *statuses):
        wanted = statuses or FINAL
        return until(lambda: (found := self.status(job))["status"] in wanted and found, 60, 0.02)

    def counts(self):
        return self.get("health").json()["jobs"]

    def chunks(self, job):
        return [chunk["output"] for chunk in self.get(f"stream/{job}").json()["stream"]]

    def worker(self, name):
        token = self.running.said(r"RUNPOD_AI_API_KEY=(\w+)")[1]
        return HandDrivenWorker(self, name, token)


class HandDrivenWorker:
    def __init__(self, jobs, name, token):
        self.jobs = jobs
        self.name = name
        self._headers = {"Authorization": token}

    def ask(self, count=1, busy=False):
        route = f"job-take{'-batch' * (count > 1)}/{self.name}"
        query = {"job_in_progress": int(busy), "batch_size": count}
        with client(self.jobs.running.url) as http:
            return http.get(f"{self.jobs.base}/{route}", params=query, headers=self._headers)

    def take(self, **options):
        return self.ask(**options).json()

    def post(self, job, route="job-done", **options):
        return self.jobs.post(f"{route}/{self.name}/{job}", headers=self._headers, **options)

    def done(self, job, output=None):
        self.post(job, json={"output": output}).raise_for_status()

    def ping(self, *jobs, **query):
        query |= {"job_id": ",".join(jobs)} if jobs else {}
        self.jobs.get(f"ping/{self.name}", params=query, headers=self._headers).raise_for_status()

    def stops(self):
        return self.jobs.get(f"job-stop/{self.name}", headers=self._headers).json()["jobsToStop"]
