"""Which models call which.

A worker loads an ensemble's parts along with it, and leaves them when it unloads the ensemble. If
it unloads a part, every ensemble that uses the part stops serving.
"""

from collections.abc import Iterable

from snakeline.core.model import all_parts
from snakeline.core.placement.records import LOADING, Copy, Device

Users = dict[str, list[Copy]]
"""By a part's name, the ensembles on one worker that use it. An outer one precedes an inner."""


class Ensembles:
    def __init__(self) -> None:
        self._parts: dict[str, tuple[str, ...]] = {}  # A worker shows them only once it has loaded.

    def set_parts(self, name: str, parts: tuple[str, ...]) -> bool:
        """Return whether that is news."""
        former = self._parts.pop(name, ())
        if parts:
            self._parts[name] = parts
        return parts != former

    def parts_of(self, name: str) -> list[str]:
        """The model's parts, and their parts in turn."""
        if name not in self._parts:
            return []
        return all_parts(name, lambda each: self._parts.get(each, ()))

    def most_parts(self, names: Iterable[str]) -> int:
        return max((len(self.parts_of(name)) for name in names), default=0) if self._parts else 0

    def users_on(self, device: Device) -> Users:
        users: Users = {}
        names = [name for name in device.copies if name in self._parts] if self._parts else []
        for name in sorted(names, key=lambda name: -len(self.parts_of(name))):
            for part in self.parts_of(name):
                users.setdefault(part, []).append(device.copies[name])
        return users

    def parts_only_of(self, copy: Copy) -> list[Copy]:
        """Its parts on its worker that are not pinned, and that nothing else there needs."""
        users, held = self.users_on(copy.device), copy.device.copies
        parts = [held[name] for name in self.parts_of(copy.model.name) if name in held]
        free = {*with_users(copy, users), *(part for part in parts if not part.model.pinned)}
        return [part for part in parts if free.issuperset(with_users(part, users))]


def parts_to_come(device: Device, users: Users) -> set[str]:
    """The parts that the loads under way will bring along."""
    absent = (part for part in users if part not in device.copies)
    return {part for part in absent if any(user.state is LOADING for user in users[part])}


def with_users(copy: Copy, users: Users) -> list[Copy]:
    """All that must go if the copy goes, in the order in which to unload them."""
    return [*users.get(copy.model.name, ()), copy]
