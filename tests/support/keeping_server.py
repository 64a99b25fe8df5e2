"""The stand-in of `model_server`, with the same arguments, and a store of responses."""

import os
import sys
import uuid

import model_server

KEPT = set()


class Handler(model_server.Handler):
    def _answer(self, status, document):
        if self.path.startswith("/v1/responses/"):
            status = 200 if self.path.rpartition("/")[2] in KEPT else 404
            document = {"worker": os.getpid()}
        elif self.path.startswith("/v1/responses") and status == 200:
            document |= {"id": f"resp_{uuid.uuid4().hex}", "worker": os.getpid()}
            KEPT.add(document["id"])
        super()._answer(status, document)


if __name__ == "__main__":
    made = model_server.Server(*sys.argv[1:])
    made.RequestHandlerClass = Handler
    made.load()
    made.server_bind()
    made.server_activate()
    made.serve_forever()
