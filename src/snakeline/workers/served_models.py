"""Read which models an LLM server lists, and the other names that it takes for them."""

import json
from typing import Any

from snakeline.dispatch.live_worker import Listing, LiveWorker
from snakeline.wire.ask import Asker
from snakeline.workers.probe import settles_nothing

MOST_LISTED = 4096


async def read_listing(worker: LiveWorker, asker: Asker) -> Listing | None:
    """None if it has no list. If it cannot say just now, what it last said stands."""
    server = worker.llm_server.name if worker.llm_server else ""
    has_one_model = server in ("TEI", "TGI")  # Only newer versions of TGI have /v1/models.
    try:
        status, body = await asker.http(worker.address, "/info" if has_one_model else "/v1/models")
    except OSError:
        return worker.listing
    if settles_nothing(status):
        return worker.listing
    try:
        document = json.loads(body) if status == 200 else {}
        entries = [{"id": document["model_id"]}] if has_one_model else document["data"] or []
        return _listing_of([each for each in entries[:MOST_LISTED] if each["id"]], server)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def _listing_of(entries: list[dict[str, Any]], server: str) -> Listing:
    ids = tuple(dict.fromkeys(str(each["id"]) for each in entries))
    names = set(ids)
    for each in entries:
        names.update(map(str, each.get("aliases") or ()))  # llama.cpp's.
        if server == "SGLang" and each.get("parent"):
            names.add(f"{each['parent']}:{each['id']}")
    if server == "Ollama":
        names.update(f"\n{name.lower()}" for id_ in ids for name in _ollama_spellings(id_))
    adapters = tuple(str(each["id"]) for each in entries if each.get("parent"))
    # vLLM lists one model under each of its names, with the same root.
    bases = {e.get("root") or e["id"]: str(e["id"]) for e in entries if not e.get("parent")}
    only_model = next(iter(bases.values())) if len(bases) == 1 else ""
    return Listing(ids, frozenset(names), only_model, adapters)


def _ollama_spellings(id_: str) -> list[str]:
    """The registry, the namespace and the tag may each be left out if they are the usual ones."""
    whole = ["registry.ollama.ai", "library"][: max(2 - id_.count("/"), 0)]
    starts = ["".join(f"{part}/" for part in whole[at:]) for at in range(len(whole) + 1)]
    return [start + name for start in starts for name in {id_, id_.removesuffix(":latest")}]
