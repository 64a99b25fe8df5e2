"""The usual ways to choose a worker."""

from operator import attrgetter

from snakeline.lab.early import Balancer, Server

_connections = attrgetter("connections")


def _models(server: Server) -> int:
    return len(server.loaded) + len(server.awaited)


class RoundRobin(Balancer):
    _turn = -1

    def choose(self, now: float) -> Server:
        self._turn = (self._turn + 1) % len(self.servers)
        return self.servers[self._turn]


class Random(Balancer):
    def choose(self, now: float) -> Server:
        return self.chance.choice(self.servers)


class TwoChoices(Random):
    def choose(self, now: float) -> Server:
        return min(self.chance.sample(self.servers, min(len(self.servers), 2)), key=_connections)


class SpillOver(TwoChoices):
    """When all of a model's copies are busy, a free worker loads another, as in Ray Serve."""

    def spill(self, holders: list[Server], model: str, now: float) -> Server | None:
        def is_free(server: Server) -> bool:
            return server.connections < self.fleet.slots

        if any(is_free(each) or model not in each.loaded for each in holders):
            return None
        free = [each for each in self.servers if is_free(each)]
        return min(self.chance.sample(free, min(len(free), 2)), key=_models, default=None)


class LeastConnections(RoundRobin):
    def choose(self, now: float) -> Server:
        """Equals take turns."""
        after = self._turn + 1
        best = min(self.servers[after:] + self.servers[:after], key=_connections)
        self._turn = best.number
        return best
