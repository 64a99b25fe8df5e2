"""Mark the pods that a ReplicaSet is to remove, and give those that stay their own cost back."""

from collections.abc import Callable

from lightkube import ApiError, AsyncClient
from lightkube.resources.core_v1 import Pod
from lightkube.types import PatchType

from snakeline.workers.discovery.kubernetes import answer_in_time

# Among its ready pods, a ReplicaSet removes the cheapest first.
COST = "controller.kubernetes.io/pod-deletion-cost"
LOWEST = str(-(2**31))
# A marked pod has this too, so that any dispatcher can undo the mark. It is empty for no cost.
OWN_COST = "snakeline/own-pod-deletion-cost"
_MOST_TRIES = 5


async def mark(client: AsyncClient, selector: str, is_to_go: Callable[[list[str]], bool]) -> None:
    """`is_to_go` is given a pod's name and addresses. Every other pod loses its mark."""
    for tries_left in reversed(range(_MOST_TRIES)):
        async with answer_in_time():
            # lightkube takes no ready-made selector, but passes a key without a value on as it is.
            pods = [each async for each in client.list(Pod, labels={selector: None})]
        is_done = True
        for pod in pods:
            try:
                await _mark_one(client, pod, is_to_go)
            except ApiError as error:
                if error.status.code == 409 and tries_left:
                    is_done = False
                elif error.status.code != 404:  # A pod that has gone needs no mark.
                    raise
        if is_done:
            return


async def _mark_one(client: AsyncClient, pod: Pod, is_to_go: Callable[[list[str]], bool]) -> None:
    about = pod.metadata
    if about is None or about.name is None or about.deletionTimestamp:
        return
    addresses = [each.ip for each in (pod.status and pod.status.podIPs) or ()]
    if changes := _changes(about.annotations or {}, is_to_go([about.name, *addresses])):
        # With the version, a cost that was set since the listing is not overwritten.
        patch = {"metadata": {"resourceVersion": about.resourceVersion, "annotations": changes}}
        async with answer_in_time():
            await client.patch(Pod, about.name, patch, patch_type=PatchType.MERGE)


def _changes(annotations: dict[str, str], is_to_go: bool) -> dict[str, str | None]:
    cost, kept = annotations.get(COST, ""), annotations.get(OWN_COST)
    if is_to_go:
        return {} if cost == LOWEST else {COST: LOWEST, OWN_COST: cost}
    if kept is None:
        return {}
    # Any other cost was set after the mark, and stands.
    return {COST: kept or None, OWN_COST: None} if cost == LOWEST else {OWN_COST: None}
