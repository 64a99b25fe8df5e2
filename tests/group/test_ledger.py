"""A dispatcher that reads the script's log keeps the same books as the store."""

import json

import pytest

from snakeline.group.replica import LedgerReplica
from snakeline.group.session import LEDGER

BEAT = ["beat", "0", {}]


def take_sequence(takes_over):
    terms = {"kind": "sequence", "idle": 60, "takes_over": takes_over}
    return ["take", "seq", "pool", "worker", [["slots", 1, 1]], terms]


class Ledger:
    """Sends batches as any member, so that a test can choose which steps share one."""

    def __init__(self, valkey, *members):
        self._valkey, self._fences = valkey, {}
        self.replica = LedgerReplica("reader")
        for member in members:
            snapshot = self._run(member, [["join", False]])
            self._fences[member] = snapshot["now"]
        self.replica.replace(snapshot, {})

    def send(self, member, *steps):
        stamp, _, denied, stores_steps, _ = self._run(member, steps)
        assert denied == []
        for author, said in ((member, steps), ("", stores_steps)):
            for step in said:
                self.replica.apply(author, step, stamp)

    def age(self, key, name, seconds):
        assert self._valkey.ask("ZADD", key, "XX", "INCR", -1e6 * seconds, name)

    def _run(self, member, steps):
        fence, text = self._fences.get(member, 0), json.dumps(steps)
        return json.loads(self._valkey.ask("EVAL", LEDGER.text, 1, "", "", member, fence, text))


@pytest.mark.parametrize("beat_ends", ["the holder", "the lease"])
def test_a_beat_does_not_end_a_lease_that_is_taken_in_its_batch(valkey, beat_ends):
    ledger = Ledger(valkey, "lost", "heir")
    ledger.send("lost", take_sequence(False))
    ledger.age("heard", "lost", 3.1)
    if beat_ends == "the lease":
        ledger.send("heir", BEAT)
        ledger.age("orphans", "seq", 60)

    ledger.send("heir", BEAT, take_sequence(beat_ends == "the holder"))

    assert json.loads(valkey.ask("HGET", "leases", "seq"))[0] == "heir"
    assert valkey.ask("ZCARD", "orphans") == 0
    assert {id_: entry.member for id_, entry in ledger.replica.leases.items()} == {"seq": "heir"}
    assert ledger.replica.due == {}
    assert list(ledger.replica.members) == ["heir"]
