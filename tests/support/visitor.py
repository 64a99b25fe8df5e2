"""A caller that keeps cookies as a browser does: by name, whatever the port."""

from contextlib import closing

import httpx


class Visitor:
    def __init__(self, running):
        self.running, self.cookies, self.home = running, {}, None

    @property
    def header(self):
        return "; ".join(f"{name}={value}" for name, value in self.cookies.items())

    def ask(self, method, path, headers=None, stream=False, **options):
        # A request that is built apart from the shared client gets none of that one's cookies.
        headers = ({"Cookie": self.header} if self.cookies else {}) | (headers or {})
        options["extensions"] = {"timeout": httpx.Timeout(60).as_dict()}
        request = httpx.Request(method, self.running.url + path, headers=headers, **options)
        answer = self.running.http.send(request, stream=stream)
        for line in answer.headers.get_list("Set-Cookie"):
            name, _, value = line.partition(";")[0].partition("=")
            self.cookies = self.cookies | {name: value}
        return answer

    def worker_of(self, method, path, headers=None, **options):
        answer = self.ask(method, path, headers, **options)
        return answer.raise_for_status().headers["Snakeline-Worker"]

    def listening(self, path):
        return closing(self.ask("GET", path, {"Accept": "text/event-stream"}, stream=True))

    def settled(self, path="/"):
        """Load a page and one of its parts, so that the cookie has come back."""
        self.home = self.worker_of("GET", path)
        self.ask("GET", "/favicon.ico")
        return self


def session_counts(running):
    return {name: each["sessions"] for name, each in running.workers().items()}
