"""The count that confirms what the scheduler proposes."""

from typing import Protocol

from snakeline.core.ticket import Lease


class Ledger(Protocol):
    """Counts slots and holds no policy. Its methods must neither block nor call the scheduler.

    A ledger that needs time notes the question, and answers later with the scheduler's `confirm`
    or `deny`. It may `revoke` a lease that it confirmed. After either of those two it must `reopen`
    the worker when that is worth asking for again.
    """

    def reserve(self, lease: Lease) -> bool:
        """Return True to confirm at once, or False to answer later."""

    def release(self, lease: Lease) -> None:
        """Called once for each lease, answered yet or not, that was not denied or revoked."""


class LocalLedger:
    """With one dispatcher, the scheduler's own count is the whole truth."""

    def reserve(self, lease: Lease) -> bool:
        return True

    def release(self, lease: Lease) -> None:
        pass
