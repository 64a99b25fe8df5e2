"""Work out which cards `--gpus` means, and whether they can be dealt evenly."""

import re
from collections.abc import Iterable, Mapping
from itertools import takewhile

from snakeline.settings.errors import SetupError
from snakeline.settings.schema import PoolSettings
from snakeline.settings.values import gpu_name, is_a_gpu

VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"

Cards = tuple[str, ...]


def within_allocation(
    pools: Mapping[str, PoolSettings], environ: Mapping[str, str]
) -> dict[str, PoolSettings]:
    """The pools, with each one's `gpus` under the names that its allocation has for them."""
    by_allocation: dict[Cards, list[str]] = {}
    for name, pool in pools.items():
        allocation = allocation_of(pool, environ)
        if pool.gpus and pool.starts_workers and allocation is not None:
            by_allocation.setdefault(allocation, []).append(name)

    resolved = dict(pools)
    for allocation, names in by_allocation.items():
        # If one pool counts from 0, its neighbours do too, or two numbers could mean one card.
        by_position = any(_resolve(pools[name].gpus, allocation, False) is None for name in names)
        for name in names:
            gpus = pools[name].gpus
            cards = _resolve(gpus, allocation, by_position) or _resolve(gpus, allocation, False)
            if cards is None:
                raise _outside(name, gpus, allocation)
            resolved[name] = pools[name].model_copy(update={"gpus": cards})
    return resolved


def allocation_of(pool: PoolSettings, environ: Mapping[str, str]) -> Cards | None:
    """CUDA_VISIBLE_DEVICES, from the pool's `env` or else from snakeline's own."""
    visible = pool.env.get(VISIBLE_DEVICES, environ.get(VISIBLE_DEVICES))
    return None if visible is None else _cards_in(visible)


def check_even(pool: PoolSettings, counts: Iterable[int]) -> None:
    """Refuse a number of workers at which only some of a worker's cards would be shared."""
    listed, each = len(pool.gpus), pool.gpus_per_worker
    for count in counts if listed % each and not pool.is_swapped else ():
        if count * each > listed and count * each % listed:
            raise SetupError(
                f"{listed} GPUs cannot be dealt evenly to {count} workers that take {each} each; "
                f"list a multiple of {each} in --gpus, or run at most {listed // each}"
            )


def _cards_in(visible: str) -> Cards:
    """CUDA stops reading at the first entry that is no card, such as -1."""
    return tuple(map(gpu_name, takewhile(is_a_gpu, map(str.strip, visible.split(",")))))


def _resolve(gpus: Cards, allocation: Cards, by_position: bool) -> Cards | None:
    """The allocation's names for the cards, or None if it lacks any of them."""
    positions = {str(position): card for position, card in enumerate(allocation)}
    found = [
        positions.get(gpu) if by_position and gpu.isdecimal() else _find(gpu, allocation)
        for gpu in gpus
    ]
    return None if None in found else tuple(filter(None, found))


def _find(gpu: str, allocation: Cards) -> str | None:
    if gpu in allocation:
        return gpu
    # CUDA takes the first characters of a UUID for the whole, if only one card has them.
    matches = [card for card in allocation if _is_short_for(gpu, card) or _is_short_for(card, gpu)]
    return matches[0] if len(matches) == 1 else None


def _is_short_for(short: str, whole: str) -> bool:
    is_a_uuid = re.fullmatch(r"(GPU|MIG)-[\w-]+", short) and "/" not in whole
    return bool(is_a_uuid) and whole.lower().startswith(short.lower())


def _outside(pool: str, gpus: Cards, allocation: Cards) -> SetupError:
    asked = f"pool {pool} has --gpus {','.join(gpus)}, but {VISIBLE_DEVICES} allows"
    if not allocation:
        return SetupError(f"{asked} no GPU; unset it, or leave out --gpus")
    return SetupError(
        f"{asked} only {','.join(allocation)}; "
        "list cards as it names them, or all by their place in it, from 0"
    )
