"""What a worker's configuration says about one of its models."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from snakeline.core.need import ANY_SLOT, Need


@dataclass(frozen=True, slots=True)
class Model:
    slots: int | None = None
    """Calls that it can use at once, or each version's open sequences; None if not known."""
    configured: bool = False
    """Whether its server showed its configuration, as Triton does."""
    takes_sequences: bool = True
    sequence_idle: float | None = None
    """Set if it keeps sequences itself: the seconds after which it forgets a silent one."""
    decoupled: bool = False
    """Whether it may give any number of replies to one request."""
    needs_sequence_id: bool = False
    """Whether it refuses a request that is part of no sequence."""
    versions: tuple[str, ...] = ()
    """Those that are loaded, with the latest last. Empty if they are not known."""
    parts: tuple[str, ...] = ()
    """The models that it calls, if it is an ensemble."""


class SequenceKey(NamedTuple):
    model: str
    id: int | str
    """The number 7 and the text "7" are different sequences."""
    version: str
    """Empty if the caller named none."""


UNKNOWN_MODEL = Model()
VERSION_MARK = "/versions/"
KEPT_OPEN = "\nkept open"
"""Added to a model's resource, this names what a WebSocket claims: its copy, but no slot."""


def resource_of(model_name: str) -> str:
    return f"model:{model_name}"


def with_version(model_name: str, version: str) -> str:
    """The name under which an older version has slots of its own for sequences."""
    return f"{model_name}{VERSION_MARK}{version}"


def all_parts(model_name: str, parts_of: Callable[[str], Iterable[str]]) -> list[str]:
    """An ensemble's parts, and theirs in turn, each once."""
    found = [model_name]
    for name in found:
        found += [part for part in parts_of(name) if part not in found]
    return found[1:]


def stateful_models(model_name: str, models: Mapping[str, Model]) -> dict[str, Model]:
    """The models that hold the state of a sequence on this one: itself, or some of its parts."""
    parts = all_parts(model_name, lambda name: models.get(name, UNKNOWN_MODEL).parts)
    called = {name: models.get(name, UNKNOWN_MODEL) for name in (model_name, *parts)}
    return {name: model for name, model in called.items() if model.sequence_idle}


def need_of(model_name: str, usual: Need = ANY_SLOT, is_placed: bool = False) -> Need:
    """The usual need, on a worker that has the model. If it `is_placed`, it is loaded on demand."""
    claims = ((resource_of(model_name) + ("" if usual.claims else KEPT_OPEN), 1), *usual.claims)
    return Need(
        claims, None, False, usual.batching, usual.background, model_name if is_placed else None
    )
