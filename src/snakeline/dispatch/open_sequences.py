"""Find the open sequence that a request belongs to, here or on another dispatcher.

A sequence is filed under the version that its first request named, if any. A request that names
none means the latest, and that is judged by the sequence's own worker, since workers differ while a
new version is rolled out.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from snakeline.core.model import UNKNOWN_MODEL, keepers_of_sequences
from snakeline.dispatch.live_worker import LiveWorker
from snakeline.dispatch.sequences import Key, OpenSequence

if TYPE_CHECKING:
    from snakeline.dispatch.dispatcher import Dispatcher


def find(dispatcher: Dispatcher, key: Key, starts: bool) -> OpenSequence | None:
    if found := _filed_under(dispatcher, key):
        return found
    if key.version:
        others = {""}
    else:
        others = {_latest(dispatcher, key.model, worker) for worker in dispatcher.workers} - {""}
    for other in others:
        found = _filed_under(dispatcher, key._replace(version=other))
        if found and _latest(dispatcher, key.model, found.worker) == (key.version or other):
            return found
    return None if starts else next(_possibly_the_same(dispatcher, key), None)


def disturbed_by_start(dispatcher: Dispatcher, key: Key) -> Iterator[OpenSequence]:
    """Those under other keys that the worker may restart, when it is sent this one's start."""
    yield from _possibly_the_same(dispatcher, key)
    # An ensemble hands the id on to its parts.
    models = dispatcher.models
    keepers = keepers_of_sequences(key.model, models).keys()
    for name, model in models.items() if keepers else ():
        if name != key.model and not keepers.isdisjoint(keepers_of_sequences(name, models)):
            for version in ("", *model.versions):
                if found := _filed_under(dispatcher, Key(name, key.id, version)):
                    yield found


def _filed_under(dispatcher: Dispatcher, key: Key) -> OpenSequence | None:
    if (sequence := dispatcher.sequences.get(key)) is not None:
        return OpenSequence(key, sequence.tenant, sequence.worker)
    return dispatcher.group.sequence_elsewhere(key) if dispatcher.group else None


def _latest(dispatcher: Dispatcher, name: str, worker: LiveWorker | None) -> str:
    """Empty if it is not known."""
    model = (worker and worker.models.get(name)) or dispatcher.models.get(name, UNKNOWN_MODEL)
    return model.versions[-1] if model.versions else ""


def _possibly_the_same(dispatcher: Dispatcher, key: Key) -> Iterator[OpenSequence]:
    """While a model's versions are not known, any of them may be the latest."""
    if not _latest(dispatcher, key.model, None):
        for other, sequence in dispatcher.sequences.items():
            if (other.model, other.id) == (key.model, key.id) and "" in (
                other.version,
                key.version,
            ):
                yield OpenSequence(other, sequence.tenant, sequence.worker)
