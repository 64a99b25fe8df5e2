"""What a worker's configuration says about one of its models."""

from dataclasses import dataclass

from snakeline.core.ticket import ANY_SLOT, CALLS, Need


@dataclass(frozen=True, slots=True)
class Model:
    slots: int | None = None
    """Calls that it can use at once, or open sequences if it keeps them; None if not known."""
    configured: bool = False
    """Whether its server showed its configuration, as Triton does."""
    takes_sequences: bool = True
    sequence_idle: float | None = None
    """Set if it keeps sequences itself: the seconds after which it forgets a silent one."""
    decoupled: bool = False
    """Whether it may give any number of replies to one request."""


UNKNOWN_MODEL = Model()


def resource_of(model_name: str) -> str:
    return f"model:{model_name}"


def need_of(model_name: str) -> Need:
    return Need(((resource_of(model_name), 1), (CALLS, 1)))


def placed(model_name: str, need: Need = ANY_SLOT) -> Need:
    """That need, on a worker where placement has loaded the model."""
    claims = ((resource_of(model_name), 1), *need.claims)
    return Need(claims, need.worker, need.follow_up, need.batching, need.background, model_name)
