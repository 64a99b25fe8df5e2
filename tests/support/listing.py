"""A stand-in that lists models as an LLM server does, and answers whatever it is asked for."""

import json

from tests.support.standin import StandIn, _send


class ListingStandIn(StandIn):
    def __init__(self, gates, *models, owner="llamacpp", **options):
        """Each model is a name, or a whole entry of the list."""
        self.models, self.owner = list(models), owner
        super().__init__(gates, **options)
        self.health = {"/api/version": 200} if owner == "library" else {"/health": 200}

    def _answer(self, call):
        entries = [{"id": each} if isinstance(each, str) else each for each in self.models]
        tags = {"models": [{"name": each["id"], "digest": self.name} for each in entries]}
        documents = {"/v1/models": {"data": [{"owned_by": self.owner} | each for each in entries]}}
        if self.owner == "library":
            documents |= {"/api/tags": tags, "/api/ps": {"models": tags["models"][:1]}}
        if call.target not in documents or 503 in self.health.values():
            return super()._answer(call)
        _send(call, 200, json.dumps(documents[call.target]).encode())
        return True
