"""Keep the pins and aliases that were made by command, from one run to the next.

Each is stored with what the settings said of it at the time, and lapses once they say otherwise.
"""

import asyncio

from snakeline.dispatch.group import Order
from snakeline.dispatch.state_file import StateFile, hashed
from snakeline.log import log
from snakeline.settings.schema import PoolSettings
from snakeline.settings.values import is_model_name

FORMAT = 1
LARGEST_FILE = 2**28

Subject = tuple[Order, str]
Value = str | bool
"""An alias's model, or whether a model is pinned. An alias that was removed is False."""


def as_set(settings: PoolSettings, subject: Subject) -> Value:
    order, name = subject
    if order is Order.ALIAS:
        return settings.alias.get(name, False)
    return any(settings.alias.get(each, each) == name for each in settings.pin)


class Overrides:
    def __init__(self, identity: tuple[str, str], settings: PoolSettings) -> None:
        self.lapsed: dict[Subject, Value] = {}  # A group may still hold them.
        self._file = StateFile(f"models-{hashed(identity)}.json", LARGEST_FILE)
        self._entries: dict[Subject, tuple[Value, Value]] = {}  # Each value, and the settings' own.
        self._is_unsaved = False
        self._saving = asyncio.Lock()
        stored = self._file.read().get("orders")
        for entry in stored if isinstance(stored, list) else ():
            match entry:
                case ["alias", str(name), str() | False as value, str() | False as basis]:
                    if not value or is_model_name(value):
                        self._entries[Order.ALIAS, name] = value, basis
                case ["pin", str(name), bool(value), bool(basis)] if is_model_name(name):
                    self._entries[Order.PIN, name] = value, basis
        self.follow(settings)

    @property
    def standing(self) -> dict[Subject, Value]:
        return {subject: value for subject, (value, _) in self._entries.items()}

    def follow(self, settings: PoolSettings) -> None:
        self._settings = settings
        for subject, (value, basis) in list(self._entries.items()):
            if basis != as_set(settings, subject):
                del self._entries[subject]
                self.lapsed[subject], self._is_unsaved = value, True

    def note(self, subject: Subject, value: Value) -> None:
        basis, former = as_set(self._settings, subject), self._entries.pop(subject, None)
        self.lapsed.pop(subject, None)
        if value != basis:
            self._entries[subject] = value, basis
        self._is_unsaved |= self._entries.get(subject) != former

    async def save(self) -> bool:
        """Return whether all is on disk."""
        async with self._saving:
            if self._is_unsaved:
                self._is_unsaved = False
                orders = [(*subject, *entry) for subject, entry in self._entries.items()]
                document = {"format": FORMAT, "orders": orders}
                try:
                    await asyncio.to_thread(self._file.change, lambda _: document)
                except OSError as error:
                    log.warning("pins and aliases will not outlast this run: %s", error)
                    self._is_unsaved = True
                    return False
        return True
